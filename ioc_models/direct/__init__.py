"""Step 2: every kind of declaration becomes the same finite problem, one instance per trial."""
