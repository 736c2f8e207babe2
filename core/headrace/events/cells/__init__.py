"""The rules for one cell of a record, whatever its source: an id, a number or a time."""
