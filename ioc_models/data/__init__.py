"""Step 3: files and tables become checked arrays, trial by trial."""
