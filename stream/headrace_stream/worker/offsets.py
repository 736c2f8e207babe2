"""How far Redis has come in each partition, and so where reading must start."""

from collections.abc import Callable

import structlog

from headrace.store.histories.watermarks import OffsetSpan, Progress
from headrace.store.store import Store
from headrace_stream.kafka.consumer import Bounds
from headrace_stream.kafka.topics import Topic

log = structlog.get_logger()


class Offsets:
    """Two watermarks a partition, one for its events and one for their lists.

    With only the first, a Redis restored to a moment between the two writes would hold a batch's
    events and older lists, and look whole.
    """

    def __init__(
        self, store: Store, group: str, topic: Topic, find_end: Callable[[int], int]
    ) -> None:
        self._store, self._find_end = store, find_end
        self._events = f"{group}/{topic.name}/{topic.id}/events"
        self._lists = f"{group}/{topic.name}/{topic.id}/lists"
        self._expected: dict[str, dict[int, int | None]] = {}
        self._highest: dict[int, int | None] = {}
        self._epoch = ""
        self.behind = False
        """Set when Redis is found to lack what it once had."""

    def starts(self, bounds: dict[int, Bounds]) -> dict[int, int]:
        """The lowest of the commit and the watermarks, or the earliest offset if one is missing."""
        self._store.ping()  # Reconnects first, if it must.
        self._epoch = self._store.server.epoch
        for source in (self._events, self._lists):
            self._expected[source] = self._store.watermarks.read(source, list(bounds))
        self._highest = self._store.watermarks.highest(self._events, bounds)
        return {partition: self._start(partition, bound) for partition, bound in bounds.items()}

    def appending(self, stops: dict[int, int]) -> Progress:
        """What the append checks and advances along with the events."""
        return self._advance(self._events, stops)

    def published(self, stops: dict[int, int]) -> None:
        """Refused if Redis was replaced since `starts`: it may lack lists that it had taken."""
        self._store.watermarks.advance(self._advance(self._lists, stops), self._epoch)

    def _advance(self, source: str, stops: dict[int, int]) -> Progress:
        # Should the write fail, `starts` comes before the next one.
        expected, self._expected[source] = self._expected[source], dict(stops)
        return Progress(source, {at: OffsetSpan(expected[at], stop) for at, stop in stops.items()})

    def _start(self, partition: int, bounds: Bounds) -> int:
        watermarks = [expected[partition] for expected in self._expected.values()]
        in_redis, committed = min(each or 0 for each in watermarks), bounds.committed or 0
        start = min(in_redis, committed)
        read = max(each or 0 for each in (*watermarks, self._highest[partition]))
        # The end may be from a replaced leader, or from before a replaced worker's last batch.
        if read > bounds.end and read > self._find_end(partition):
            log.error(
                "Kafka's partition is shorter than what was read from it; reading it again",
                partition=partition,
                end=bounds.end,
            )
            for source, expected in self._expected.items():
                self._store.watermarks.reset(source, partition)
                expected[partition] = None
            return bounds.earliest
        if in_redis < committed:
            self.behind = True
            log.warning(
                "Redis has older data than was committed; reading the gap again from Kafka. "
                "Imports and refits may be lost",
                partition=partition,
                redis=in_redis,
                committed=committed,
            )
        is_first_start = bounds.committed is None and watermarks == [None, None]
        if in_redis < bounds.earliest and not is_first_start:
            log.error(
                "Events are lost: Kafka no longer has offsets that Redis lacks",
                partition=partition,
                first=in_redis,
                last=bounds.earliest - 1,
            )
        return max(start, bounds.earliest)
