"""Histories, items and what events teach, as arrays. Nothing here does I/O."""
