"""Intervals and profiles."""
