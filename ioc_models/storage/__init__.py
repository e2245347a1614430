"""Saved fits: one explicit reader for each version of the format, which docs/architecture.md describes."""
