"""Offline work: import, export and the refit."""
