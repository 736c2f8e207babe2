"""The commands, a module to a group.

`headrace --help` imports all of these modules and must answer at once. So a command imports its
job, which may load NumPy or numba, only when it runs.
"""
