"""The problems that the search was designed on."""
