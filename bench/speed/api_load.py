"""HTTP load over kept connections. Every answer is checked, and each is for another user."""

import asyncio
import json
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle

from bench.harness.measure import require

CONNECTIONS = 64
WARM_SECONDS = 0.4
TICK = 0.001


def send(port, method, path, body):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method, f"/v1/{path}", data, {"content-type": "application/json"})
        answer = connection.getresponse()
        require(answer.status == 200, f"{method} {path} got {answer.read()[:300]}")


@contextmanager
def meanwhile(write, rate):
    """Keeps calling `write` with how many are due at `rate` a second: more, once it is behind."""
    stop, start = threading.Event(), time.perf_counter()

    def keep_writing():
        done = 0
        while not stop.wait(max(start + done / rate - time.perf_counter(), 0)):
            due = max(int((time.perf_counter() - start) * rate) + 1 - done, 1)
            write(due)
            done += due

    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(keep_writing)
        try:
            yield
        finally:
            stop.set()
        writing.result()


class Connection(asyncio.Protocol):
    def __init__(self, load):
        self.load, self.received, self.due = load, b"", 0.0

    def connection_made(self, transport):
        self.transport = transport

    def ask(self, due):
        self.due = due
        self.transport.write(next(self.load.requests))

    def data_received(self, data):
        self.received += data
        head, _, body = self.received.partition(b"\r\n\r\n")
        if body and len(body) == int(head.partition(b"content-length: ")[2].partition(b"\r")[0]):
            self.received = b""
            self.load.answered(self, head, body)


class Load:
    def __init__(self, port, paths, k, options="", source="personal", full=True):
        """Several `options`, with spaces between, take turns."""
        self.port, self.counts = port, range(k * full, k + 1)
        self.count = 0
        self.source = f'"source":"{source}"'.encode() if source else b""
        self.requests = cycle(
            [
                f"GET {path}?k={k}{own} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode()
                for path, own in zip(paths, cycle(options.split(" ")))
            ]
        )

    def answered(self, connection, head, body):
        if not (
            head.startswith(b"HTTP/1.1 200")
            and self.source in body
            and body.count(b'"item":') in self.counts
            and b'"degraded"' not in body
        ):
            self.wrong.append(head[:12] + body[-300:])
        now, self.count = time.perf_counter(), self.count + 1
        if connection.due >= self.start:
            self.waits.append(now - connection.due)
        if self.backlog:
            connection.ask(self.backlog.popleft())
        elif not self.rate and now < self.end:
            connection.ask(now)
        else:
            self.idle.append(connection)

    async def run(self, seconds, rate=None, connections=CONNECTIONS):
        """Each request's wait in seconds, and how long they all took.

        With a `rate`, requests fall due on a fixed schedule, and a wait counts from the due time.
        With none, each connection asks again as soon as it is answered.
        """
        self.rate, self.waits, self.wrong, self.backlog = rate, [], [], deque()
        connect = asyncio.get_running_loop().create_connection
        self.idle = deque()
        for _ in range(connections):
            self.idle.append((await connect(lambda: Connection(self), "127.0.0.1", self.port))[1])
        first = time.perf_counter()
        self.start, self.end = first + WARM_SECONDS, first + WARM_SECONDS + seconds
        await (self._on_schedule(first) if rate else self._flat_out(first))
        while len(self.idle) < connections:
            require(time.perf_counter() < self.end + 30, "some requests were never answered")
            await asyncio.sleep(TICK)
        took = time.perf_counter() - self.start
        for connection in self.idle:
            connection.transport.close()
        require(self.waits and not self.wrong, f"not a full personal list: {self.wrong[:1]}")
        return self.waits, took

    async def _flat_out(self, first):
        while self.idle:
            self.idle.pop().ask(first)
        await asyncio.sleep(self.end - first)

    async def _on_schedule(self, due):
        while due < self.end:
            while due <= time.perf_counter():
                self.backlog.append(due)
                due += 1 / self.rate
            while self.idle and self.backlog:
                self.idle.popleft().ask(self.backlog.popleft())
            await asyncio.sleep(TICK)
