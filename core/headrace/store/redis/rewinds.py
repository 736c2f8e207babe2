"""Noticing that Redis has gone back to older data, in a process that has no Kafka offsets."""

from datetime import UTC, datetime

import structlog

from headrace.store.redis.connection import Server

log = structlog.get_logger()

_ONLY_RISE = "stamp", "trail", "promoted", "catalog"
_AT_STAKE = "events, erasures, aliases, items and placements that did not pass through Kafka"


class RewindWatch:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._counters, self.epoch = self._read(), server.epoch

    def check(self) -> bool:
        """Whether Redis lacks what it had at the last check. The log says what may be lost."""
        before, self._counters = self._counters, self._read()
        epoch, self.epoch = self.epoch, self._server.epoch
        rewound = any(new < old for new, old in zip(self._counters, before, strict=True))
        if rewound:
            # A stamp that has not gone back was taken since, and says nothing of the gap.
            kept = self._counters[0] if self._counters[0] < before[0] else 0
            log.error(
                f"Redis went back to older data; {_AT_STAKE} may be lost, so send them again",
                since=_moment(kept) if kept else "the start",
                until=_moment(before[0]),
            )
        elif epoch != self.epoch:
            # Writes after the last check, or to another node of a cluster, leave no trace here.
            log.warning(f"Redis restarted or failed over; the last {_AT_STAKE} may be lost")
        return rewound

    def _read(self) -> list[int]:
        found = self._server.call(("HMGET", self._server.keys.state, *_ONLY_RISE))
        return [int(counter or 0) for counter in found]


def _moment(stamp: int) -> str:
    return datetime.fromtimestamp(stamp / 1e6, UTC).isoformat()
