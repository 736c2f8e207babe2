"""Everything that speaks to Kafka."""

from headrace_stream.kafka.unpacking import bound_unpacking

bound_unpacking()  # Here, so that no consumer can be made without it.
