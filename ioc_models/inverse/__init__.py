"""Step 4: a direct problem and its recordings, and the numerical pieces that every method is made of."""
