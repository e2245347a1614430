"""Step 8: whether an estimate can be trusted, and what the data determine."""
