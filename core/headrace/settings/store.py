"""How Redis is reached and what it keeps."""

from pydantic import SecretStr

from headrace.settings.section import Section


class StoreSettings(Section):
    redis_url: SecretStr = SecretStr("redis://127.0.0.1:6379/0")
    """Where Redis is; `rediss://` for TLS."""
