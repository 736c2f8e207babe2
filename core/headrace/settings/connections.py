"""How Redis and Kafka are reached, and what they keep."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, FilePath, SecretStr, model_validator

from headrace.settings.base import Currency, CurrencySection, Section


class StoreSettings(CurrencySection):
    redis_url: SecretStr = SecretStr("redis://127.0.0.1:6379/0")
    """Where Redis is; `rediss://` for TLS, `redis+sentinel://host:port,host:port/service` for
    Sentinel. For a cluster, any of its nodes: `redis://host:port,host:port`."""
    redis_password: SecretStr | None = None
    """Redis's password, if the URL holds none."""
    redis_ca_file: FilePath | None = None
    """The authority that signed Redis's certificate, if the system does not trust it."""
    redis_cert_file: FilePath | None = None
    """The client certificate, for a Redis that asks for one."""
    redis_key_file: FilePath | None = None
    """The client certificate's private key."""
    redis_timeout_seconds: float = Field(default=10, gt=0)
    """How long Redis may take to answer before it counts as down."""
    key_prefix: str = Field(default="headrace", pattern=r"^[A-Za-z0-9_.:-]+$")
    """Starts every Redis key, so that several stores can share a Redis."""
    list_ttl_days: float = Field(default=30, gt=0, le=36_500)
    """How long a stored list outlives its user's last event."""
    retention_days: float | None = Field(default=None, gt=0, le=36_500)
    """Each refit first removes the events that are older than this, for good. Unset, none are.
    Removing over half of the store takes `refit --force`."""
    credit_days: float = Field(default=7, gt=0, le=400)
    """How long after a click on a list's entry a purchase of that product is credited to it."""
    currency_rates: dict[Currency, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = {}
    """What one unit of each other currency is worth in `currency`, such as `{ JPY = 0.006 }`."""
    dead_letter_megabytes: float = Field(default=64, gt=0)
    """Past this size the oldest dead letters are evicted."""
    trail_megabytes: float = Field(default=256, gt=0)
    """The most that the trail may hold. Checkpoints usually keep it far smaller."""
    checkpoint_seconds: float = Field(default=300, gt=0)
    """How often one worker saves what was learned since the last refit."""

    @model_validator(mode="after")
    def _rates_have_a_currency(self) -> Self:
        if self.currency_rates and not self.currency:
            raise ValueError("currency_rates needs `currency`, which the rates convert to; set it")
        return self


TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
PLACE = (
    "kafka_bootstrap",
    "kafka_topic",
    "kafka_group",
    "kafka_list_topic",
    "kafka_journal_topic",
    "kafka_security_protocol",
    "kafka_sasl_mechanism",
)
"""The settings that workers store in Redis, so that a command can find their Kafka."""
_BROKER = re.compile(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?")


class KafkaSettings(Section):
    kafka_bootstrap: str = "127.0.0.1:9092"
    """Brokers to ask first, as `host:port`, separated by commas."""
    kafka_topic: TopicName = "events"
    """The topic that events arrive on."""
    kafka_group: str = Field("headrace", min_length=1)
    """The consumer group in which workers share the topic's partitions; one for each store."""
    kafka_list_topic: TopicName | None = None
    """A compacted topic, keyed by user, that also gets every list."""
    kafka_journal_topic: TopicName | None = None
    """The compacted topic that keeps erasures, aliases and catalogue changes in case Redis loses
    them. Unset, it is `GROUP-TOPIC-journal`."""
    kafka_partitions: int = Field(6, ge=1)
    """The number of partitions of a topic that Headrace creates."""
    kafka_compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = "none"
    """The codec of the records that Headrace sends. It reads all of them. `lz4` saves room where
    the brokers accept it; Azure Event Hubs does not."""
    kafka_session_timeout: float = Field(10, ge=1)
    """Seconds of silence after which a worker's partitions go to the others."""
    stop_after_failures: int = Field(10, ge=0)
    """A worker that has accepted nothing under its settings stops once this many records have
    failed. 0 never stops."""
    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    """Whether the brokers expect TLS, a login, or both."""
    kafka_sasl_mechanism: Literal[
        "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"
    ] = "PLAIN"
    """How the login is checked."""
    kafka_sasl_username: str | None = None
    """The name to log in with; for OAUTHBEARER, the client's id."""
    kafka_sasl_password: SecretStr | None = None
    """The password to log in with; for OAUTHBEARER, the client's secret."""
    kafka_oauth_token_url: str | None = None
    """Where OAUTHBEARER gets its tokens."""
    kafka_oauth_scope: str | None = None
    """The scope to ask for."""
    kafka_oauth_extensions: dict[str, str] = {}
    """What the brokers want with a token, such as Confluent Cloud's `logicalCluster`."""
    kafka_ca_file: Path | None = None
    """The authority that signed the brokers' certificates, as PEM, if the system lacks it."""
    kafka_cert_file: Path | None = None
    """A client certificate, as PEM, for brokers that ask for one."""
    kafka_key_file: Path | None = None
    """The client certificate's private key, unless the certificate's file holds it."""
    kafka_key_password: SecretStr | None = None
    """The password of that private key."""

    @property
    def has_kafka(self) -> bool:
        """`kafka_bootstrap` has a default, so what counts is whether it was given."""
        return "kafka_bootstrap" in self.model_fields_set or bool(self.kafka_list_topic)

    @property
    def journal_topic(self) -> str:
        group = re.sub(r"[^A-Za-z0-9._-]", "-", self.kafka_group)
        return self.kafka_journal_topic or f"{group}-{self.kafka_topic}-journal"

    @model_validator(mode="after")
    def _check_kafka(self) -> Self:
        if not all(_BROKER.fullmatch(part.strip()) for part in self.kafka_bootstrap.split(",")):
            raise ValueError("kafka_bootstrap must be host:port, or several separated by commas")
        protocol = self.kafka_security_protocol
        if not protocol.endswith("SSL") and (self.kafka_ca_file or self.kafka_cert_file):
            raise ValueError(
                f"{protocol} uses no certificate; set kafka_security_protocol to SSL or SASL_SSL"
            )
        if self.kafka_list_topic == self.kafka_topic:
            raise ValueError("kafka_list_topic must differ from kafka_topic")
        if self.journal_topic in (self.kafka_topic, self.kafka_list_topic):
            raise ValueError("kafka_journal_topic must differ from the other topics")
        return self

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        protocol, mechanism = self.kafka_security_protocol, self.kafka_sasl_mechanism
        login = (self.kafka_sasl_username, self.kafka_sasl_password)
        if mechanism == "AWS_MSK_IAM":
            if protocol != "SASL_SSL" or any(login):
                raise ValueError(
                    "AWS_MSK_IAM needs kafka_security_protocol SASL_SSL, and no "
                    "kafka_sasl_username or kafka_sasl_password"
                )
        elif protocol.startswith("SASL") and not all(login):
            raise ValueError(f"{protocol} needs kafka_sasl_username and kafka_sasl_password")
        elif not protocol.startswith("SASL") and (any(login) or mechanism == "OAUTHBEARER"):
            raise ValueError(f"{protocol} uses no login; set kafka_security_protocol to SASL_SSL")
        if (mechanism == "OAUTHBEARER") != bool(url := self.kafka_oauth_token_url):
            raise ValueError("kafka_sasl_mechanism OAUTHBEARER goes with kafka_oauth_token_url")
        if url and not re.fullmatch(rf"https?://{_BROKER.pattern}(/[!-~]*)?", url):
            raise ValueError(
                "kafka_oauth_token_url must be like https://host/path; give the client's id and "
                "secret as kafka_sasl_username and kafka_sasl_password"
            )
        return self
