"""Faults on real servers, then an audit. `make chaos` runs it at full size."""
