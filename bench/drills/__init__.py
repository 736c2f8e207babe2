"""Faults in a replayed log, and the alerts that they raise."""
