"""Aliases, and the erasure of users and events."""
