"""A direct problem bound to its recordings and its unknowns. Nothing is solved here."""
