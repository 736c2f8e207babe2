"""From histories and signals to lists."""
