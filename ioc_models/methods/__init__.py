"""The ways of estimating the unknowns, each a preset of the parts before it."""
