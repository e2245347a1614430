"""Step 5: the numerical pieces that every method is made of."""
