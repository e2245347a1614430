"""Step 4: a direct problem bound to its recordings and its unknowns."""
