"""Whether an estimate can be trusted, and what the data determine. It changes no answer."""
