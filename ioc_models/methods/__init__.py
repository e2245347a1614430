"""Step 7: the ways of estimating the unknowns."""
