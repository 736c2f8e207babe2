"""How Kafka is reached."""

from headrace.settings.section import Section


class KafkaSettings(Section):
    pass
