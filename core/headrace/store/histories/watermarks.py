"""How far each Kafka partition is stored, kept in Redis so that it rewinds with the data."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest

from headrace.errors import HeadraceError
from headrace.store.redis.connection import Server
from headrace.store.redis.faults import RESTARTED, RedisOutage
from headrace.store.redis.session import Command, Session, as_dict, script

# KEYS[1] is the watermarks and ARGV[1] the spans. A script returns nil if Redis was rewound.
CHECK_WATERMARKS = """
local spans = cjson.decode(ARGV[1])
for _, span in ipairs(spans) do
  span.watermark = tonumber(redis.call('HGET', KEYS[1], span[1]) or -1)
  if span.watermark < span[2] then return false end
end
local function raise_watermarks()
  for _, span in ipairs(spans) do
    if span.watermark < tonumber(span[3]) then redis.call('HSET', KEYS[1], span[1], span[3]) end
  end
end
"""
_ADVANCE = f"#!lua flags=allow-oom{CHECK_WATERMARKS}raise_watermarks() return 1"


class OffsetSpan(NamedTuple):
    expected: int | None
    """The watermark that the batch builds on; None if the partition had none."""
    stop: int
    """The offset after the batch's last."""


class Progress(NamedTuple):
    source: str
    """Names the consumer group, the topic and which topic of that name it is."""
    spans: dict[int, OffsetSpan]


class Rewound(HeadraceError):
    """Redis holds less than it did. Read the watermarks again and consume from there."""

    def __init__(self) -> None:
        super().__init__("Redis came back with older data than this worker had stored")


class Watermarks:
    """Those of events are checked and raised by the scripts that append to histories.

    Each bucket has its own. A partition is stored up to the lowest, if none is missing.
    """

    def __init__(self, server: Server) -> None:
        self._server, self._keys = server, server.keys.watermarks

    def read(self, source: str, partitions: Iterable[int]) -> dict[int, int | None]:
        return self._read(min, source, partitions)

    def highest(self, source: str, partitions: Iterable[int]) -> dict[int, int | None]:
        return self._read(max, source, partitions)

    def fields(self) -> dict[bytes, int]:
        """The lowest of each, by its name in Redis."""
        replies = self._server.pipeline(*(("HGETALL", key) for key in self._keys))
        hashes = list(map(as_dict, replies))
        in_all = (field for field in hashes[0] if all(field in each for each in hashes))
        return {field: min(int(each[field]) for each in hashes) for field in in_all}

    def everything(self) -> dict[str, dict[int, int]]:
        sources: dict[str, dict[int, int]] = {}
        for field, offset in self.fields().items():
            partition, source = field.decode().split(":", 1)
            sources.setdefault(source, {})[int(partition)] = offset
        return sources

    def advance(self, progress: Progress, epoch: str | None = None) -> None:
        """Raises `Rewound` if a watermark is lower than `progress` expects.

        `epoch` is the server's from before the batch was written. If it has changed, Redis may
        have lost the batch, so the watermarks stay as they are.
        """
        server = self._server
        with server.session() as session:
            session.masters()  # Reconnects first, if it must.
            if epoch not in (None, server.epoch):
                raise RedisOutage(f"Redis at {server.address} restarted or failed over", RESTARTED)
            advance(session, progress)

    def reset(self, source: str, partition: int) -> None:
        """For a partition whose offsets have started again."""
        self._server.pipeline(*(("HDEL", key, _field(source, partition)) for key in self._keys))

    def _read(
        self, pick: Callable[[Iterable[int]], int], source: str, partitions: Iterable[int]
    ) -> dict[int, int | None]:
        fields = {partition: _field(source, partition) for partition in partitions}
        if not fields:
            return {}
        replies = self._server.pipeline(*(("HMGET", key, *fields.values()) for key in self._keys))
        picked = (pick(int(each or -1) for each in own) for own in zip(*replies, strict=True))
        return {at: None if stop < 0 else stop for at, stop in zip(fields, picked, strict=True)}


def advance(session: Session, progress: Progress) -> None:
    if None in session.pipeline(*advance_commands(session.keys.watermarks, packed_spans(progress))):
        raise Rewound


def advance_commands(keys: Iterable[str], spans: bytes) -> list[Command]:
    """Each gives nil if Redis was rewound."""
    return [script(_ADVANCE, [key], spans) for key in keys]


def packed_spans(progress: Progress | None, only_check: bool = False) -> bytes:
    """JSON rows of field, expected (-1 for none) and stop."""
    source, spans = progress or Progress("", {})
    rows = [
        (
            _field(source, partition),
            -1 if expected is None else expected,
            str(-1 if only_check else stop),
        )
        for partition, (expected, stop) in spans.items()
    ]
    return msgspec.json.encode(rows)


def _field(source: str, partition: int) -> str:
    return f"{partition}:{source}"


class VerifiedSettings:
    """One field of the state for each way of reading a topic that has ever worked."""

    def __init__(self, server: Server, reading: str) -> None:
        self._server = server
        self._field = f"accepted:{xxh3_64_hexdigest(reading.encode())}"

    def is_known(self) -> bool:
        return bool(self._server.call(("HEXISTS", self._server.keys.state, self._field)))

    def record(self) -> None:
        self._server.call(("HSET", self._server.keys.state, self._field, 1))
