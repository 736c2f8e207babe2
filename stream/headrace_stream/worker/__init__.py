"""The worker: events from Kafka or a file in, stored lists out."""
