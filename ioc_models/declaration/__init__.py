"""The language, and the immutable record of what was declared."""
