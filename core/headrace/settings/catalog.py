"""Where the catalogue comes from."""

from headrace.settings.kafka import TopicName
from headrace.settings.section import Section


class CatalogSettings(Section):
    kafka_catalog_topic: TopicName | None = None
    """A topic of catalogue records, keyed by item, that workers also read. A tombstone removes."""
