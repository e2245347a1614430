"""The inverse problem posed as one NLP."""
