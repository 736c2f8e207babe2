"""Files and Kafka payloads, read into events or catalogue items."""
