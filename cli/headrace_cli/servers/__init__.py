"""Real Redis and Kafka on 127.0.0.1, for the demo, the tests and the benchmarks."""

from headrace_cli.servers.kafka import LocalKafka
from headrace_cli.servers.process import free_port
from headrace_cli.servers.redis import LocalRedis

__all__ = ["LocalKafka", "LocalRedis", "free_port"]
