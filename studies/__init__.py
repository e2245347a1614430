"""Reproductions, comparisons and benchmarks. Each module with a main() is one command."""
