"""Step 5: the ways of estimating the unknowns."""
