"""Plumbing for numba kernels: compile options, the thread pool, vectors and top-k."""
