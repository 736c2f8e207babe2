"""The `headrace` command, the demo and local servers."""
