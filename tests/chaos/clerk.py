"""The writes that are no events: aliases, the catalogue, `forget` and `purge`."""

import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from chaos.traffic import START, records
from headrace.errors import HeadraceError
from headrace.events.edits import to_edit
from headrace.store.store import Store
from headrace_stream.changes.erase import forget, purge
from headrace_stream.changes.items import Change, Mode, change_items
from headrace_stream.changes.journal import Journal
from headrace_stream.changes.site import link
from headrace_stream.kafka.producer import open_sender

_ATTEMPTS, _PAUSE_SECONDS = 300, 0.3
_ITEMS = [str(number) for number in range(7)]


class Clerk:
    """Has users of its own. Like a person, it repeats a write that fails, and no other."""

    def __init__(self, settings):
        self._settings, self._done = settings, threading.Event()
        self.events, self.aliases, self.catalog, self.forgotten = [], {}, {}, []
        self._thread = ThreadPoolExecutor(1)
        self._working = self._thread.submit(self._work)

    def finish(self):
        """Gives the events that must be left."""
        self._done.set()
        self._working.result(300)
        self._thread.shutdown()
        return self._frame(self.events)

    def harm(self, store, on_topic):
        catalog = zip(_ITEMS, store.catalog.get(_ITEMS), strict=True)
        lists = zip(self.forgotten, store.lists.read(self.forgotten), strict=True)
        return {
            "aliases wrong": len(store.aliases.everything().items() ^ self.aliases.items()),
            "catalogue items wrong": sum(own != self.catalog.get(item) for item, own in catalog),
            "erased users listed": sum(bool(own or on_topic.get(user)) for user, own in lists),
        }

    def _work(self):
        with (
            Store.open(self._settings) as self._store,
            Journal(self._store, self._settings) as self._journal,
        ):
            for number in itertools.count():
                self._round(number)
                if self._done.wait(_PAUSE_SECONDS):
                    return

    def _round(self, number):
        """Erases the users of the round before, who have had time to reach a snapshot."""
        alias, account = f"phone-{number}", f"member-{number}"
        pairs = (alias, "1"), (account, "2"), (account, f"junk-{number}")
        events = [(user, item, START + number) for user, item in pairs]
        self._insist(lambda _: asyncio.run(self._send(events)))
        self.events += events

        self._insist(lambda _: link(self._journal, alias, account))
        self.aliases[alias] = account

        edit = to_edit({"item": number % 7, "title": f"Round {number}", "hidden": number % 2})
        removed = str((number + 3) % 7)
        changes = [Change(edit.item, edit), Change(removed, None)]
        self._insist(lambda _: change_items(self._journal, changes, Mode.REPLACE))
        self.catalog[edit.item] = edit.onto(None)
        if (old := self.catalog.pop(removed, None)) and old.hidden:
            self.catalog[removed] = old.after_removal(0)

        if number % 2:
            self._forget(f"member-{number - 1}", f"phone-{number - 1}")
        elif number % 8 == 2:
            junk = f"junk-{number - 1}"
            self._insist(lambda _: purge(self._store, self._settings, items=[junk]))
            self.events = [event for event in self.events if event[1] != junk]

    def _forget(self, *linked):
        def write(is_retry):  # An attempt that failed may have parted them, and says so.
            for user in linked if is_retry else linked[:1]:
                forget(self._journal, user)

        self._insist(write)
        self.events = [event for event in self.events if event[0] not in linked]
        self.forgotten += linked
        del self.aliases[linked[1]]

    def _insist(self, write):
        for attempt in itertools.count():
            try:
                return write(attempt > 0)
            except HeadraceError:
                if attempt > _ATTEMPTS:
                    raise
                time.sleep(_PAUSE_SECONDS)

    async def _send(self, events):
        async with open_sender(self._settings.kafka_topic, self._settings) as sender:
            await sender.send(records(self._frame(events)))

    @staticmethod
    def _frame(events):
        return pl.DataFrame(events, schema=["user", "item", "timestamp"], orient="row")
