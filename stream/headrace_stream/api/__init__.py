"""The HTTP API: lists ranked at read time, and writes for sites with no Kafka client."""

from headrace_stream.api.server import serve, serve_in_background

__all__ = ["serve", "serve_in_background"]
