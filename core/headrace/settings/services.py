"""The settings of the worker, the refit, the catalogue's topic and the API."""

import re
from contextlib import suppress
from ipaddress import ip_address
from typing import Self

from pydantic import Field, SecretStr, field_validator, model_validator

from headrace.placements.built_in import PLACEMENTS
from headrace.settings.base import Section
from headrace.settings.connections import TopicName

_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*://(?:[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::[0-9]+)?)/?")


class WorkerSettings(Section):
    batch_size: int = Field(16_000, ge=1, le=100_000)
    """The most records in one batch. The worker never waits for a batch to fill."""
    list_size: int = Field(20, ge=1, le=1000)
    """The number of items in a stored list."""
    list_placement: str = "for-you"
    """The placement of stored lists: one of your own, or any built-in one that is made from a
    user's history or cart."""
    remake_share: float = Field(0.1, ge=0, le=1)
    """The most of a worker's time that goes to remaking stale lists. Withdrawn items and new
    models may take all of its spare time. 0 turns all remaking off."""
    metrics_host: str = "127.0.0.1"
    """The address of /metrics, and of a worker's /healthz and /readyz."""
    metrics_port: int | None = Field(None, ge=0, le=65535)
    """Their port. Unset, it is the first free one from 9464; 0 is any free one."""
    coverage_window: int = Field(10_000, ge=1, le=1_000_000)
    """Cold start and coverage are measured over this many of the fleet's newest lists."""

    @field_validator("list_placement")
    @classmethod
    def _differs_by_user(cls, name: str) -> str:
        personal = [each for each, placement in PLACEMENTS.items() if placement.reads != "nothing"]
        if name in PLACEMENTS and name not in personal:
            raise ValueError(f"a stored list is one user's own; use {', '.join(personal)}")
        return name


class RefitSettings(Section):
    refit_at: str = Field(default="03:00", pattern=r"^([01]?[0-9]|2[0-3]):[0-5][0-9]$")
    """The time of day, in UTC, at which the nightly refit starts."""
    generations_kept: int = Field(default=3, ge=2)
    """How many generations stay in Redis for `rollback`, the served one included."""
    dask_address: str | None = None
    """A Dask scheduler, such as `tcp://10.0.0.5:8786`, whose workers share the refit."""


class CatalogSettings(Section):
    kafka_catalog_topic: TopicName | None = None
    """A topic of catalogue records that workers also read. An empty one removes its item."""
    catalog_columns: dict[str, str] = Field({})
    """For catalogue files, fields by a column or a condition: `{ hidden = "online != 1" }`."""


class ApiSettings(Section):
    api_host: str = Field("127.0.0.1", min_length=1)
    """The address that `serve` listens on. Any but loopback needs the read and write keys."""
    api_port: int = Field(8000, ge=0, le=65535)
    """Its port; 0 is any free one."""
    api_processes: int = Field(2, ge=1, le=256)
    """How many processes answer; unset, one on a single core. Each holds the model in memory."""
    api_read_key: SecretStr | None = None
    """The key for lists and items. Any key has 16 characters or more, and commas part several."""
    api_history_key: SecretStr | None = None
    """As the read key, and also for lists and reasons that show a user's history."""
    api_write_key: SecretStr | None = None
    """The key for everything, with writes, histories and the status."""
    api_token_secret: SecretStr | None = None
    """What your backend signs browsers' tokens with: 32 characters or more."""
    api_origins: list[str] = Field([])
    """The sites whose pages may call the API with a token, such as https://shop.example."""
    api_image_origins: list[str] = Field([])
    """Where the console may load items' pictures from, such as https://cdn.shop.example."""
    api_timeout_seconds: float = Field(0.5, gt=0)
    """How long a list waits for Redis before a degraded one is given."""
    control_share: float = Field(0, ge=0, le=0.5)
    """The share of users who get trending in place of for-you, until that experiment is ended."""

    @field_validator("api_read_key", "api_history_key", "api_write_key")
    @classmethod
    def _hard_to_guess(cls, secret: SecretStr | None) -> SecretStr | None:
        if not all(re.fullmatch(r"[!-~]{16,}", key) for key in split_keys(secret)):
            raise ValueError(
                "a key is 16 or more ASCII characters with no space; try `openssl rand -hex 24`"
            )
        return secret

    @field_validator("api_token_secret")
    @classmethod
    def _long_enough_to_sign(cls, secret: SecretStr | None) -> SecretStr | None:
        # Any visitor can test guesses offline against their own token, so it must be long.
        if not all(re.fullmatch(r"[!-~]{32,}", each) for each in split_keys(secret)):
            raise ValueError(
                "a secret is 32 or more ASCII characters with no space; try `openssl rand -hex 32`"
            )
        return secret

    @field_validator("api_origins", "api_image_origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: list[str]) -> list[str]:
        found = [_ORIGIN.fullmatch(origin.lower()) for origin in origins]
        if not all(found):
            raise ValueError(
                "an origin is a scheme, a host and perhaps a port, with no path and no *, "
                "such as https://shop.example"
            )
        return [
            each[1].removesuffix(":443" if each[1].startswith("https:") else ":80")
            for each in filter(None, found)
        ]

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if (self.api_read_key is None) != (self.api_write_key is None):
            raise ValueError("api_read_key and api_write_key go together")
        if self.api_history_key and not self.api_write_key:
            raise ValueError("api_history_key needs api_read_key and api_write_key")
        secrets = self.api_read_key, self.api_history_key, self.api_write_key
        keys = [key for secret in secrets for key in {*split_keys(secret)}]
        if len({*keys}) < len(keys):
            raise ValueError("api_read_key, api_history_key and api_write_key must all differ")
        if {*keys} & {*split_keys(self.api_token_secret)}:
            raise ValueError("api_token_secret must differ from the keys")
        if self.api_origins and not self.api_token_secret:
            raise ValueError("api_origins needs api_token_secret, since a page calls with a token")
        return self


def split_keys(secret: SecretStr | None) -> list[str]:
    return [] if secret is None else [key.strip() for key in secret.get_secret_value().split(",")]


def is_loopback(host: str) -> bool:
    """Asks no name server, whose answer could change."""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"
