"""One scrape for all of the API's processes: each reports to their supervisor.

Counters travel as their rise since the last report, so they outlive the process that counted.
A datagram needs no file and no lock that a killed process could leave held.
"""

import os
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from headrace_stream.monitoring.series import GAUGE_NAMES, Reading

REPORT_SECONDS = 1
_SILENT_SECONDS = 10
_MOST_BYTES = 200_000

Series = tuple[str, tuple[str, ...]]


class Reporter:
    def __init__(self, outlet: socket.socket) -> None:
        self.outlet = outlet
        self._reported: dict[Series, float] = {}

    def report(self, readings: Iterable[Reading]) -> None:
        """Never waits. What does not get through is part of the next report."""
        news, totals = [], {}
        for name, labels, value in readings:
            if name in GAUGE_NAMES:
                news.append(Reading(name, labels, value))
            elif value != (before := self._reported.get((name, labels))):
                news.append(Reading(name, labels, value - (before or 0)))
                totals[name, labels] = value
        with suppress(OSError):
            self.outlet.send(msgspec.msgpack.encode((os.getpid(), news)), socket.MSG_DONTWAIT)
            self._reported |= totals


class Reports:
    """Counters are summed. Of a gauge, the highest among the running processes is given."""

    def __init__(self) -> None:
        self._totals: dict[Series, float] = {}
        self._gauges: dict[int, tuple[float, list[Reading]]] = {}
        self._lock = threading.Lock()

    @contextmanager
    def collecting(self) -> Iterator[Reporter]:
        """Gives a reporter, which is copied to each process."""
        inlet, outlet = socket.socketpair(type=socket.SOCK_DGRAM)
        with inlet, outlet:
            inlet.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _MOST_BYTES)
            outlet.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _MOST_BYTES)
            thread = threading.Thread(target=self._collect, args=(inlet,), daemon=True)
            thread.start()
            try:
                yield Reporter(outlet)
            finally:
                outlet.send(b"")
                thread.join()

    def readings(self) -> list[Reading]:
        with self._lock:
            self._drop_stale_gauges()
            merged = self._totals.copy()
            for _, gauges in self._gauges.values():
                for name, labels, value in gauges:
                    merged[name, labels] = max(value, merged.get((name, labels), value))
        return [Reading(*series, value) for series, value in merged.items()]

    def _collect(self, inlet: socket.socket) -> None:
        while message := inlet.recv(_MOST_BYTES):
            process, news = msgspec.msgpack.decode(message, type=tuple[int, list[Reading]])
            with self._lock:
                self._drop_stale_gauges()
                gauges = [each for each in news if each.name in GAUGE_NAMES]
                self._gauges[process] = time.monotonic(), gauges
                for name, labels, rise in news:
                    if name not in GAUGE_NAMES:
                        self._totals[name, labels] = self._totals.get((name, labels), 0) + rise

    def _drop_stale_gauges(self) -> None:
        since = time.monotonic() - _SILENT_SECONDS
        self._gauges = {process: last for process, last in self._gauges.items() if last[0] > since}
