"""Signals put candidates forward and describe them to the ranker. Each is one file."""
