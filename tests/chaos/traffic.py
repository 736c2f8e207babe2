"""A seeded clickstream, sent at a steady rate with `acks=all`."""

import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import polars as pl

from headrace.errors import Outage
from headrace_stream.kafka.producer import open_sender

START, YEAR_2099 = 1_700_000_000, 4_070_908_800
CHUNK, ITEMS, SHELVES = 250, 3000, 30
_MOST_CHUNKS = 20


def clicks(seed, first, count):
    """Events `first` on. Visitors come and go, so no later click mends a list that went wrong.

    One in a hundred is far out of order, and as many are dated in 1970 and in 2099.
    """
    random, number = np.random.default_rng([seed, first]), np.arange(first, first + count)
    visitor = number // 10 + random.integers(40, size=count)
    user = np.where(random.random(count) < 0.05, -1 - random.integers(200, size=count), visitor)
    item = (ITEMS // SHELVES * random.random(count) ** 2).astype(int) * SHELVES + user % SHELVES
    clock = random.choice([START, START - 10**8, 1, YEAR_2099], count, p=[0.97, 0.01, 0.01, 0.01])
    frame = pl.DataFrame({"user": user, "item": item, "timestamp": clock + number})
    return frame.with_columns(pl.format("u{}", "user").alias("user"), pl.col("item").cast(str))


def records(events):
    """Keyed by time, so that every user is spread over partitions and workers."""
    encode = msgspec.json.Encoder().encode
    return [(str(event["timestamp"]), encode(event)) for event in events.iter_rows(named=True)]


class Traffic:
    """Every 20th chunk is sent twice, and has a record that is no event.

    After an outage it catches up, as a site's own queue would.
    """

    def __init__(self, settings, seed, rate):
        self._settings, self._seed, self._rate = settings, seed, rate
        self._chunks, self._started, self._done = [], time.monotonic(), threading.Event()
        self._unsure, self.bad_records = [], set()
        self.reconnect = threading.Event()
        """Set it to have added partitions used."""
        self._thread = ThreadPoolExecutor(1)
        self._sending = self._thread.submit(asyncio.run, self._send())

    @property
    def sent(self):
        return len(self._chunks) * CHUNK

    def finish(self):
        """Gives every event that was acknowledged."""
        self._done.set()
        self._sending.result(180)
        self._thread.shutdown()
        return pl.concat(self._chunks)

    async def _send(self):
        patience = itertools.count()
        while not self._is_done():
            self.reconnect.clear()
            try:
                async with open_sender(self._settings.kafka_topic, self._settings) as sender:
                    while not (self._is_done() or self.reconnect.is_set()):
                        await self._send_chunks(sender)
            except Outage:
                if next(patience) > 2000:
                    raise
                await asyncio.sleep(0.5)

    async def _send_chunks(self, sender):
        """Those of a send that failed are sent again, since Kafka may have some of them."""
        due = int((time.monotonic() - self._started) * self._rate - self.sent) // CHUNK
        while len(self._unsure) < min(max(due, 1), _MOST_CHUNKS):
            number = len(self._chunks) + len(self._unsure)
            self._unsure.append(clicks(self._seed, number * CHUNK, CHUNK))
        sent = []
        for number, events in enumerate(self._unsure, len(self._chunks)):
            sent += (own := records(events))
            if number % 20 == 19:
                self.bad_records.add(bad := f"not an event {number}".encode())
                sent += [*own, ("bad", bad)]
        await sender.send(sent)
        self._chunks, self._unsure = self._chunks + self._unsure, []
        await asyncio.sleep(self._started + self.sent / self._rate - time.monotonic())

    def _is_done(self):
        return self._done.is_set() and self._chunks and not self._unsure
