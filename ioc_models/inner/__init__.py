"""The direct problems solved for given unknowns, and how their solutions respond to those."""
