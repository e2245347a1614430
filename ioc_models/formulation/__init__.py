"""Step 6: the inverse problem posed as one NLP."""
