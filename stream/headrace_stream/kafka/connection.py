"""How every Kafka client connects, and what its errors mean to the user."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from hashlib import blake2b
from secrets import token_bytes
from typing import Any

from aiokafka import AIOKafkaConsumer, errors
from pydantic import SecretStr

from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace.settings.tls import tls_context, untrusted
from headrace_stream.kafka.errors import KafkaOutage
from headrace_stream.kafka.tokens import NoToken, token_provider
from headrace_stream.kafka.unpacking import BoundedConsumer

_RETRYING = ("", ".consumer.fetcher", ".consumer.group_coordinator", ".producer.sender")
_QUIET_SECONDS = 30


def filter_aiokafka_logs() -> None:
    # At DEBUG this logger prints every request, the one that carries the SASL password too.
    logging.getLogger("aiokafka.conn").addFilter(lambda record: record.levelno > logging.DEBUG)

    # A topic that was just made has no leaders for a moment. The send is retried, and fails
    # with an error of its own if that lasts.
    logging.getLogger("aiokafka.producer.sender").addFilter(
        lambda record: record.levelno != logging.WARNING or "NotLeader" not in record.getMessage()
    )

    # While a broker is down, these repeat the same few complaints about 80 times a second.
    logged_at: dict[tuple[str, int], float] = {}

    def is_not_repeated(record: logging.LogRecord) -> bool:
        line = (record.pathname, record.lineno)
        if record.levelno < logging.WARNING:
            return True
        if 0 <= record.created - logged_at.get(line, 0) < _QUIET_SECONDS:
            return False
        logged_at[line] = record.created
        return True

    for name in _RETRYING:
        logging.getLogger(f"aiokafka{name}").addFilter(is_not_repeated)


filter_aiokafka_logs()

_PROCESS = token_bytes(16)
_LOGIN_ERRORS = (
    errors.SaslAuthenticationFailed,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
)
_PASSING_ERRORS = (
    OSError,
    errors.KafkaTimeoutError,
    errors.RequestTimedOutError,
    errors.OutOfOrderSequenceNumber,
)
"""A retry may help after these too, although aiokafka does not say so."""
_LOGIN_HINTS = {
    "OAUTHBEARER": "kafka_oauth_token_url, kafka_oauth_scope, kafka_oauth_extensions",
    "AWS_MSK_IAM": "that the AWS role may connect to the cluster,",
}


def client_name(settings: Settings) -> str:
    """Differs between processes and between stores, and gives nothing of Redis's address away."""
    store = f"{settings.key_prefix} {settings.redis_url.get_secret_value()}".encode()
    return (
        f"headrace-{blake2b(store, digest_size=8, key=_PROCESS).hexdigest()}@{settings.kafka_topic}"
    )


def connection_options(settings: Settings) -> dict[str, Any]:
    """The arguments that aiokafka's connection, consumer, producer and admin client share."""
    tls, tokens = None, token_provider(settings)
    if settings.kafka_security_protocol.endswith("SSL"):
        files = settings.kafka_ca_file, settings.kafka_cert_file, settings.kafka_key_file
        tls = tls_context("kafka", *files, _reveal(settings.kafka_key_password) or "")
    return {
        "client_id": client_name(settings),
        # Only this ends the wait for a broker that is cut off. Joining a group may take a session.
        "request_timeout_ms": int(1500 * settings.kafka_session_timeout),
        "security_protocol": settings.kafka_security_protocol,
        "ssl_context": tls,
        "sasl_mechanism": "OAUTHBEARER" if tokens else settings.kafka_sasl_mechanism,
        "sasl_oauth_token_provider": tokens,
        "sasl_plain_username": settings.kafka_sasl_username,
        "sasl_plain_password": _reveal(settings.kafka_sasl_password),
    }


@contextmanager
def kafka_errors(settings: Settings) -> Iterator[None]:
    """Turns what aiokafka raises into `Outage` if a retry may help, else `HeadraceError`."""
    kafka = f"Kafka at {settings.kafka_bootstrap}"
    try:
        yield
    except NoToken as error:
        raise error.cause from None
    except _LOGIN_ERRORS as error:
        hint = _LOGIN_HINTS.get(
            settings.kafka_sasl_mechanism, "kafka_sasl_username, kafka_sasl_password"
        )
        raise HeadraceError(
            f"{kafka} refused the login ({error}); check {hint} and kafka_sasl_mechanism"
        ) from None
    except (errors.KafkaError, OSError) as error:
        if refusal := untrusted(kafka, error, "kafka_ca_file"):
            raise HeadraceError(refusal) from None
        cause = str(error) or type(error).__name__
        if isinstance(error, _PASSING_ERRORS) or error.retriable:
            raise KafkaOutage(
                f"{kafka} is not answering ({cause}); check that it runs, "
                "and kafka_bootstrap and kafka_security_protocol"
            ) from None
        raise HeadraceError(f"{kafka} refused a request: {cause}") from None


@asynccontextmanager
async def within(seconds: float, settings: Settings) -> AsyncIterator[None]:
    """As `kafka_errors`, for calls that aiokafka would retry for ever."""
    with kafka_errors(settings):
        async with asyncio.timeout(seconds):
            yield


def new_consumer(settings: Settings, **options: Any) -> AIOKafkaConsumer:
    return BoundedConsumer(
        bootstrap_servers=settings.kafka_bootstrap,
        enable_auto_commit=False,
        isolation_level="read_committed",
        # How soon added partitions are seen, and a leader that does not know it was replaced.
        metadata_max_age_ms=5000,
        fetch_max_wait_ms=100,  # A poll of quiet partitions holds up a busy one this long.
        **connection_options(settings) | options,
    )


def _reveal(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
