"""The benchmarks. docs/benchmarks.md gives their methods and figures."""
