"""How Redis is reached and what it keeps."""

from pydantic import Field, FilePath, SecretStr

from headrace.settings.section import Section


class StoreSettings(Section):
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
    dead_letter_megabytes: float = Field(default=64, gt=0)
    """Past this size the oldest dead letters are evicted."""
    trail_megabytes: float = Field(default=256, gt=0)
    """The most that the trail may hold. Checkpoints usually keep it far smaller."""
    checkpoint_seconds: float = Field(default=300, gt=0)
    """How often one worker saves what was learned since the last refit."""
