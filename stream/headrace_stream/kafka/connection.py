"""How every Kafka client connects, and what its errors mean to the user."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from hashlib import blake2b
from secrets import token_bytes
from typing import Any

from aiokafka import AIOKafkaConsumer, errors
from aiokafka.helpers import create_ssl_context
from pydantic import SecretStr

from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings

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
    said_at: dict[tuple[str, int], float] = {}

    def is_news(record: logging.LogRecord) -> bool:
        line = (record.pathname, record.lineno)
        if record.levelno < logging.WARNING:
            return True
        if 0 <= record.created - said_at.get(line, 0) < _QUIET_SECONDS:
            return False
        said_at[line] = record.created
        return True

    for name in _RETRYING:
        logging.getLogger(f"aiokafka{name}").addFilter(is_news)


filter_aiokafka_logs()

_PROCESS = token_bytes(16)
_LOGIN_ERRORS = (
    errors.SaslAuthenticationFailed,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
)


def client_name(settings: Settings) -> str:
    """Differs between processes and between stores, and gives nothing of Redis's address away."""
    store = f"{settings.key_prefix} {settings.redis_url.get_secret_value()}".encode()
    return (
        f"headrace-{blake2b(store, digest_size=8, key=_PROCESS).hexdigest()}@{settings.kafka_topic}"
    )


def connection_options(settings: Settings) -> dict[str, Any]:
    """The arguments that aiokafka's connection, consumer, producer and admin client share."""
    encrypted = settings.kafka_security_protocol.endswith("SSL")
    return {
        "client_id": client_name(settings),
        "security_protocol": settings.kafka_security_protocol,
        "ssl_context": _tls_context(settings) if encrypted else None,
        "sasl_mechanism": settings.kafka_sasl_mechanism,
        "sasl_plain_username": settings.kafka_sasl_username,
        "sasl_plain_password": _reveal(settings.kafka_sasl_password),
    }


@contextmanager
def kafka_errors(settings: Settings) -> Iterator[None]:
    """Turns what aiokafka raises into `Outage` if a retry may help, else `HeadraceError`."""
    kafka = f"Kafka at {settings.kafka_bootstrap}"
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        raise HeadraceError(
            f"{kafka} has a certificate that cannot be trusted ({error.verify_message}); "
            "check the host name, and name the certificate's authority with kafka_ca_file"
        ) from None
    except _LOGIN_ERRORS as error:
        raise HeadraceError(
            f"{kafka} refused the login ({error}); check kafka_sasl_username, "
            "kafka_sasl_password and kafka_sasl_mechanism"
        ) from None
    except (errors.KafkaError, OSError) as error:
        cause = str(error) or type(error).__name__
        if isinstance(error, OSError | errors.RequestTimedOutError) or error.retriable:
            raise Outage(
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
    return AIOKafkaConsumer(
        bootstrap_servers=settings.kafka_bootstrap,
        enable_auto_commit=False,
        isolation_level="read_committed",
        fetch_max_wait_ms=100,  # A poll of quiet partitions holds up a busy one this long.
        **connection_options(settings) | options,
    )


def _tls_context(settings: Settings) -> ssl.SSLContext:
    try:
        context: ssl.SSLContext = create_ssl_context(
            cafile=settings.kafka_ca_file,
            certfile=settings.kafka_cert_file,
            keyfile=settings.kafka_key_file,
            # Given None, OpenSSL would ask on the terminal.
            password=_reveal(settings.kafka_key_password) or "",
        )
    except OSError as error:
        raise HeadraceError(
            f"Kafka's TLS files cannot be loaded ({error}); check kafka_ca_file, "
            "kafka_cert_file, kafka_key_file and kafka_key_password"
        ) from None
    return context


def _reveal(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
