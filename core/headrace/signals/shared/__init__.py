"""What signals are built from. No file here is a signal."""
