"""The engine. It does no I/O and is handed its clock."""
