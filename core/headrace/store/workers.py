"""What workers leave in Redis about themselves and their Kafka."""

import msgspec

from headrace.store.redis.connection import Server

_KEPT_SECONDS = 86_400

Place = dict[str, str | None]
"""Kafka's settings by name, with no login among them."""


class Workers:
    def __init__(self, server: Server) -> None:
        self._server, self._keys = server, server.keys

    def enrol(self, name: str) -> None:
        self._server.call(("SET", self._keys.worker + name, 1, "EX", _KEPT_SECONDS))

    def is_enrolled(self, name: str) -> bool:
        return bool(self._server.call(("EXISTS", self._keys.worker + name)))

    def kafka(self) -> tuple[str | None, Place]:
        """The id of the journal that has all of this store's writes, and where it is."""
        if not (packed := self._server.call(("HGET", self._keys.state, "kafka"))):
            return None, {}
        return msgspec.json.decode(packed, type=tuple[str | None, Place])

    def note_kafka(self, journal: str | None, place: Place) -> None:
        packed = msgspec.json.encode((journal, place))
        self._server.call(("HSET", self._keys.state, "kafka", packed))
