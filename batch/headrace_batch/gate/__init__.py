"""The gate: a refit's result is promoted unless it is clearly worse than what it would replace."""
