"""What time and memory cost, and how they grow."""
