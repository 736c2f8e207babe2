"""A shop's catalogue feed, which goes on through the API during every fault."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgspec
import urllib3

from chaos.waiting import within
from headrace_stream.api import serve_in_background
from stream.site_model import SiteModel, fields_of

ITEMS = [str(number) for number in range(10, 22)]
"""Each is the most clicked of its shelf, so it is in many lists unless it is withheld."""
YEAR_2100 = 4_102_444_800
_PAUSE_SECONDS, _PATIENCE_SECONDS, _SWEEP_SECONDS = 0.2, 180, 120


class Feed(ExitStack):
    """Most of its writes name only the stock, so they would undo a hiding that Redis had lost.

    It repeats a request that gets a 503, and no other.
    """

    def __init__(self, settings, seed):
        super().__init__()
        self._model, self._random, self._done = SiteModel(), random.Random(seed), threading.Event()
        self.writes = self._wrong_answers = 0
        self._url = self.enter_context(serve_in_background(settings))
        self._working = self.enter_context(ThreadPoolExecutor(1)).submit(self._work)
        self.callback(self._done.set)

    def finish(self):
        self.close()
        self._working.result()

    def wait_for_sweep(self, store):
        """Until no list holds a withheld item. With a wrong catalogue that would be in vain."""
        if not self._wrong_items(store):
            within(_SWEEP_SECONDS, lambda: not self._listed(store), pause=1)

    def harm(self, store):
        return {
            "feed's answers wrong": self._wrong_answers,
            "feed's items wrong": self._wrong_items(store),
            "withheld items listed": self._listed(store),
        }

    def _work(self):
        while not self._done.wait(_PAUSE_SECONDS):
            self._write(self._random.choice(ITEMS), self._random.random())
            self.writes += 1

    def _write(self, item, draw):
        model, fields = self._model, {"stock": self.writes}
        if draw < 0.1:
            self._wrong_answers += self._ask("DELETE", item).status != 200
            model.delete(item)
            return
        if draw < 0.3:
            answer = self._ask("PUT", item, fields)
            model.replace(item, fields)
        else:
            if draw < 0.5:
                shown = {"hidden": False, "available_from": None}
                changes = [{"hidden": True}, {"available_from": YEAR_2100}, shown]
                fields = self._random.choice(changes)
            answer = self._ask("PATCH", item, fields)
            if item in model.listed:
                model.update(item, fields)
        found = fields_of(answer.json()) if answer.status == 200 else None
        self._wrong_answers += answer.status not in (200, 404) or found != model.listing(item)

    def _ask(self, method, item, body=None):
        return self.request(method, f"items/{item}", body)

    def request(self, method, path, body=None):
        url, deadline = f"{self._url}/v1/{path}", time.monotonic() + _PATIENCE_SECONDS
        while True:
            answer = urllib3.request(
                method, url, json=body, timeout=_PATIENCE_SECONDS, retries=False
            )
            if answer.status != 503 or time.monotonic() > deadline:
                return answer
            time.sleep(_PAUSE_SECONDS)

    def _wrong_items(self, store):
        stored = (
            fields_of(msgspec.to_builtins(each)) if each and not each.removed else None
            for each in store.catalog.get(ITEMS)
        )
        return sum(
            own != self._model.listing(item) for item, own in zip(ITEMS, stored, strict=True)
        )

    def _listed(self, store):
        withheld = set(ITEMS) - self._model.shown(ITEMS)
        lists = (each for users in store.lists.users() for each in store.lists.read(users) if each)
        return sum(entry["item"] in withheld for own in lists for entry in json.loads(own)["items"])
