"""Stored lists, and the counts of what lists led to."""
