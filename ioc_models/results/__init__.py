"""Step 9: the fit, and what users read, draw and keep of it."""
