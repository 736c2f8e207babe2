"""What goes wrong, and whether it is caught."""
