"""Commands that use Kafka or stored lists, and then end."""
