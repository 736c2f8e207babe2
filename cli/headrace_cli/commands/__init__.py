"""The commands, a module to a group.

Each imports what it needs only when it runs, so that `headrace --help` answers at once.
"""
