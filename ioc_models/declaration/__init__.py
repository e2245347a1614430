"""Step 1: the modelling language, and the record of what was declared in it."""
