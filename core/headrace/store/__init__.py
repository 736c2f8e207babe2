"""All of Redis. Only this package knows a key or a byte layout; see docs/internals/storage.md."""
