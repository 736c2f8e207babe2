"""The kinds of list: those that are built in, and those that a site defines."""
