"""The problems that were set aside until the search was designed."""
