"""The Kafka settings for a process that was given none: those that the workers noted in Redis."""

from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace.store.redis.faults import LACKS_JOURNAL, RedisOutage
from headrace.store.store import Store


def with_workers_kafka(store: Store, settings: Settings) -> Settings:
    """Takes the Kafka settings that were not given from what the store's workers have noted."""
    _, place = store.workers.kafka()
    given = settings.model_fields_set
    found = settings.model_copy(update={k: v for k, v in place.items() if k not in given})
    if not place and not (found.has_kafka and found.kafka_journal_topic):
        _check_restored(store, found)
    has_login = found.kafka_sasl_password or found.kafka_sasl_mechanism == "AWS_MSK_IAM"
    if found.kafka_security_protocol.startswith("SASL") and not has_login:
        raise HeadraceError(
            f"this store's Kafka, at {found.kafka_bootstrap}, needs a login; set the workers' "
            "kafka_security_protocol, kafka_sasl_username and kafka_sasl_password"
        )
    return found


def _check_restored(store: Store, settings: Settings) -> None:
    """A restored store has positions in Kafka, but not its address.

    A backup leaves the address out, so that a copy for tests does not write to the real journal.
    """
    # A source is GROUP/TOPIC/ID/events, or JOURNAL/ID/journal.
    sources = {source.rsplit("/", 2)[0] for source in store.watermarks.everything()}
    own = {f"{settings.kafka_group}/{settings.kafka_topic}", settings.journal_topic}
    if sources and not (settings.has_kafka and sources & own):
        raise RedisOutage(
            f"this store has read from Kafka ({min(sources)}), which may have changes that it "
            "lacks; start a worker first, or set the workers' kafka_bootstrap, kafka_group and "
            "kafka_topic. To leave Kafka for good, back it up and `restore --without-kafka`",
            LACKS_JOURNAL,
        )
