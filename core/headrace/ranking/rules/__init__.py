"""One file for each rule that a list obeys. `registry.py` gives their order."""
