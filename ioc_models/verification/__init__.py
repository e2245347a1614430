"""Step 6: whether an estimate can be trusted, and what the data determine."""
