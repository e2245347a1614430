"""The one least-squares loop on the unknowns, and the distance to the data that it minimises."""
