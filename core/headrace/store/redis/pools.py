"""From `redis_url` to a pool of connections, to a server, a cluster's node or Sentinel."""

# redis-py has no types for its URL parser and its Sentinel pool.
# mypy: allow-untyped-calls

import re
import ssl
from collections.abc import Callable
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from redis import ConnectionPool, SSLConnection
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel, SentinelConnectionPool

from headrace.errors import HeadraceError
from headrace.settings.connections import StoreSettings

_SENTINEL_PORT = 26379
_WRONG_NAME = (62, 64)
"""OpenSSL's codes for a certificate that lacks the host's name, or its IP address."""


class _NodeConnection(SSLConnection):
    """To a cluster's node, whose certificate may be for any of `names`.

    Azure's nodes announce IP addresses, and have a certificate for the name that the user gave.
    """

    def __init__(self, names: list[str], **options: Any) -> None:
        super().__init__(**options)
        self._names = names
        """Shared by the pool. The one that fitted last comes first."""

    def _connect(self) -> Any:
        names = list(self._names)
        for name in names:
            self._name = name
            try:
                connected = super()._connect()
            except ssl.SSLCertVerificationError as error:
                if error.verify_code not in _WRONG_NAME or name == names[-1]:
                    raise
            else:
                self._names[:] = sorted(names, key=name.__ne__)
                return connected

    def _wrap_socket_with_ssl(self, sock: Any) -> Any:
        address, self.host = self.host, self._name  # redis-py checks whatever `host` holds.
        try:
            return super()._wrap_socket_with_ssl(sock)
        finally:
            self.host = address


def seed_hosts(settings: StoreSettings) -> list[str | None]:
    """Each `host:port` of a URL that lists several nodes of a cluster, or else just None."""
    scheme, _, rest = settings.redis_url.get_secret_value().partition("://")
    hosts = re.split("[/?]", rest.rpartition("@")[2])[0].split(",")
    return [*hosts] if len(hosts) > 1 and scheme in ("redis", "rediss") else [None]


def open_pool(
    settings: StoreSettings, on_connect: Callable[[Any], None], host: str | None
) -> tuple[ConnectionPool, str]:
    """The pool, and its address with no secret in it. `on_connect` sets up each new connection.

    `host`, with its port, takes the place of the URL's.
    """
    url = settings.redis_url.get_secret_value()
    files = {
        "ssl_ca_certs": settings.redis_ca_file,
        "ssl_certfile": settings.redis_cert_file,
        "ssl_keyfile": settings.redis_key_file,
    }
    tls = {option: str(path) for option, path in files.items() if path}
    if tls and not url.startswith("rediss"):
        raise HeadraceError("a Redis certificate is set but TLS is off; start redis_url rediss://")
    transport: dict[str, Any] = {
        "socket_timeout": settings.redis_timeout_seconds,
        "socket_connect_timeout": settings.redis_timeout_seconds,
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
        **tls,
    }
    password = settings.redis_password and settings.redis_password.get_secret_value()
    own: dict[str, Any] = {"password": password, "redis_connect_func": on_connect}
    try:
        parts = urlsplit(url)
        if parts.scheme != "unix" and "@" in url and "@" not in parts.netloc:
            raise ValueError  # Part of the password would be taken for the host.
        if parts.scheme.endswith("+sentinel"):
            return _through_sentinel(parts, transport, own)
        if host == "":
            raise ValueError
        if host:
            login, at, given = parts.netloc.rpartition("@")
            if parts.scheme == "rediss":
                names = (urlsplit(f"//{each}").hostname for each in [host, *given.split(",")])
                own |= {"connection_class": _NodeConnection, "names": list(dict.fromkeys(names))}
            url = parts._replace(netloc=login + at + host).geturl()
        pool = ConnectionPool.from_url(url, **transport, **own)
    except ValueError:
        raise HeadraceError(
            "redis_url is not of the form redis://host:port/db, rediss://host:port/db, "
            "redis://host:port,host:port for a cluster or "
            "redis+sentinel://host:port,host:port/service/db; "
            "give a password with special characters as redis_password"
        ) from None
    place = pool.connection_kwargs
    return pool, place.get("path") or address_of(place.get("host", ""), place.get("port", 6379))


def address_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _through_sentinel(
    url: SplitResult, transport: dict[str, Any], own: dict[str, Any]
) -> tuple[ConnectionPool, str]:
    login, at, hosts = url.netloc.rpartition("@")
    service, _, database = url.path.strip("/").partition("/")
    places = [urlsplit(f"//{host}") for host in hosts.split(",")]
    sentinels = [(place.hostname or "", place.port or _SENTINEL_PORT) for place in places]
    if not (service and all(host for host, _ in sentinels)):
        raise ValueError
    scheme = url.scheme.removesuffix("+sentinel")
    master = parse_url(f"{scheme}://{login}{at}/{int(database or 0)}?{url.query}")
    master.pop("connection_class", None)
    transport = transport | {"ssl": scheme == "rediss"}
    asking = {name: master.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    manager = Sentinel(sentinels, sentinel_kwargs=transport | asking)
    pool = SentinelConnectionPool(unquote(service), manager, **transport | own | master)
    return pool, f"{hosts}/{service}"
