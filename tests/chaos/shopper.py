"""Buyers who get a list from the API, click on its first item, and buy that."""

import itertools
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import polars as pl

_PAUSE_SECONDS = 0.3


class Shopper:
    """Sends every third visit twice, and returns a part of every fourth purchase."""

    def __init__(self, ask):
        self._ask, self._done, self._events = ask, threading.Event(), []
        self.totals = Counter(clicks=0, purchases=0, revenue=0, refunded=0)
        self._thread = ThreadPoolExecutor(1)
        self._working = self._thread.submit(self._work)

    def finish(self):
        """Gives the events that were accepted."""
        self._done.set()
        self._working.result(300)
        self._thread.shutdown()
        schema = {"user": pl.String, "item": pl.String, "timestamp": pl.Int64}
        return pl.DataFrame(self._events, schema=schema)

    def harm(self, store):
        sources = store.outcomes.report().sources
        return {
            f"outcomes: {figure} wrong by": round(
                abs(sum(getattr(source, figure) for source in sources) - total)
            )
            for figure, total in self.totals.items()
        }

    def _work(self):
        for number in itertools.count():
            if self._done.wait(_PAUSE_SECONDS):
                return
            answer = self._ask("GET", f"users/buyer-{number}/recommendations").json()
            if answer.get("list") and answer["items"]:
                self._buy(number, answer["items"][0]["item"], answer["list"])

    def _buy(self, number, item, list_id):
        now, price, returned = int(time.time()), 10 + number % 7, int(number % 4 == 0)
        visit = {"user": f"buyer-{number}", "item": item}
        sale = visit | {"order": f"order-{number}", "price": price}
        events = [
            visit | {"timestamp": now - 2, "event": "click", "list": list_id},
            sale | {"timestamp": now - 1, "event": "purchase", "value": 2},
            *[sale | {"timestamp": now, "event": "refund", "value": 1}] * returned,
        ]
        for _ in range(1 + (number % 3 == 0)):
            answer = self._ask("POST", "events", {"events": events})
            assert answer.status < 300, answer.data
        self._events += events
        refunded = price * returned
        self.totals.update(clicks=1, purchases=1, revenue=2 * price - refunded, refunded=refunded)
