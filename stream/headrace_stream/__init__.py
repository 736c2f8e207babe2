"""Online work: event sources, the worker and its metrics."""
