"""Lists from a store: the engine that a process loads from it, and keeps current."""
