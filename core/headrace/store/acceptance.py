"""The settings under which a worker has accepted events."""

from xxhash import xxh3_64_hexdigest

from headrace.store.server import Server


class Acceptance:
    """One field of the state for each way of reading a topic that has ever worked."""

    def __init__(self, server: Server, reading: str) -> None:
        self._server = server
        self._field = f"accepted:{xxh3_64_hexdigest(reading.encode())}"

    def is_known(self) -> bool:
        return bool(self._server.call(("HEXISTS", self._server.keys.state, self._field)))

    def record(self) -> None:
        self._server.call(("HSET", self._server.keys.state, self._field, 1))
