"""How far each Kafka partition is stored, kept in Redis so that it rewinds with the data."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from headrace.errors import HeadraceError, Outage
from headrace.store.server import Server, script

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
_ADVANCE = f"#!lua{CHECK_WATERMARKS}raise_watermarks() return 1"


class Span(NamedTuple):
    expected: int | None
    """The watermark that the batch builds on; None if the partition had none."""
    stop: int
    """The offset after the batch's last."""


class Progress(NamedTuple):
    source: str
    """Names the consumer group, the topic and which topic of that name it is."""
    spans: dict[int, Span]


class Rewound(HeadraceError):
    """Redis holds less than it did. Read the watermarks again and consume from there."""

    def __init__(self) -> None:
        super().__init__("Redis came back with older data than this worker had stored")


class Watermarks:
    """Those of events are checked and raised by the script that appends to histories."""

    def __init__(self, server: Server) -> None:
        self._server = server

    def read(self, source: str, partitions: Iterable[int]) -> dict[int, int | None]:
        known = self.everything().get(source, {})
        return {partition: known.get(partition) for partition in partitions}

    def everything(self) -> dict[str, dict[int, int]]:
        flat = self._server.call(("HGETALL", self._server.keys.watermarks))
        sources: dict[str, dict[int, int]] = {}
        for field, offset in zip(flat[::2], flat[1::2], strict=True):
            partition, source = field.decode().split(":", 1)
            sources.setdefault(source, {})[int(partition)] = int(offset)
        return sources

    def advance(self, progress: Progress, timeline: str | None = None) -> None:
        """Raises `Rewound` if a watermark is lower than `progress` expects.

        `timeline` is the server's from before the writes that the watermarks are to vouch for.
        """
        server = self._server
        with server.session() as session:
            if timeline not in (None, server.timeline):
                raise Outage(f"Redis at {server.address} has restarted or failed over")
            command = script(_ADVANCE, [server.keys.watermarks], packed_spans(progress))
            if session.call(command) is None:
                raise Rewound

    def reset(self, source: str, partition: int) -> None:
        """For a partition whose offsets have started again."""
        self._server.call(("HDEL", self._server.keys.watermarks, _field(source, partition)))


def packed_spans(progress: Progress | None) -> bytes:
    """JSON rows of field, expected (-1 for none) and stop."""
    source, spans = progress or Progress("", {})
    rows = [
        (_field(source, partition), -1 if expected is None else expected, str(stop))
        for partition, (expected, stop) in spans.items()
    ]
    return msgspec.json.encode(rows)


def _field(source: str, partition: int) -> str:
    return f"{partition}:{source}"
