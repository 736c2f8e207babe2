"""Test-then-learn evaluation of the engine beside tuned baselines."""
