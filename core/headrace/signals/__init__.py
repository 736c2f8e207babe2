"""One file for each signal, named after it. `registry.py` makes the signals of an engine."""
