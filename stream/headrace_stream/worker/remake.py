"""Making some users' stored lists again, though they have sent no event."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from headrace.data.histories import SECOND
from headrace.data.lists import Lists
from headrace.data.profile import FILTERED
from headrace.data.query import Query
from headrace.store.histories.codec import between
from headrace.store.histories.snapshot import Snapshot
from headrace.store.lists.documents import StoredList, with_explored
from headrace.store.lists.lists import Published
from headrace.store.lists.staleness import Staleness
from headrace.store.serving.live_engine import LiveEngine
from headrace.store.store import Store
from headrace_stream.kafka.list_topic import ListTopic
from headrace_stream.worker.stored_placement import StoredPlacement

Found = dict[str, StoredList | None]
"""By user, the list that Redis had."""


@dataclass
class Remaker:
    """Catch `live` up before each call."""

    store: Store
    live: LiveEngine
    placement: StoredPlacement
    topic: ListTopic | None
    staleness: Staleness = field(default_factory=Staleness)

    def remake(
        self, found: Found, seconds: int, stale: Collection[str] = (), anew: bool = False
    ) -> Published:
        """Stores the lists as of `seconds`, and sends those that have changed to the topic.

        Exploring takes longer than all the rest, so it is for the `stale` users who left lately.
        With `anew`, a missing list gets a whole lifetime, and every list counts as changed.
        """
        store, live, users, olds = self.store, self.live, list(found), list(found.values())
        self.placement.follow(live.placements)
        snapshot, queries = store.histories.read(users), self.placement.queries(users)
        queries = [queries] * len(users) if isinstance(queries, Query) else queries
        lists = live.engine.recommend(snapshot.histories, queries, snapshot.now)
        explored: list[list[int] | None] = [None] * len(users)
        drawing = []
        for at, old in enumerate(olds):
            if not old or old.revision != snapshot.revisions[at]:
                continue
            if users[at] in stale:
                self.staleness.learn(seconds - old.time, old.ranked(), _items(lists, at))
            if self._keep(old, lists, at, queries[at], snapshot.now):
                explored[at] = old.explored
            elif users[at] in stale and self.staleness.explores(seconds - old.revision / SECOND):
                drawing.append(at)
        for at, places in self._explore(lists, snapshot, queries, drawing).items():
            explored[at] = places

        labels = self.placement.labels(store, users, live.generation)
        model = live.generation, live.promotion
        payloads = store.lists.encoder.encode(lists, snapshot.revisions, *model, labels, seconds)
        payloads = list(map(with_explored, payloads, explored))
        published = store.lists.replace(snapshot, payloads, olds, live.promotion, anew)
        if self.topic:
            changed = [
                at
                for at in np.flatnonzero(published.stored).tolist()
                if anew or not ((old := olds[at]) and old.says_the_same(payloads[at]))
            ]
            news = Published([payloads[at] for at in changed], np.ones(len(changed), np.bool_))
            self.topic.announce([users[at] for at in changed], news)
        return published

    def _keep(self, old: StoredList, lists: Lists, at: int, query: Query, now: int) -> bool:
        """Puts the old list's explored items back, if the rest is as it was and they still fit."""
        if old.explored is None:
            return False
        ranked, engine = old.ranked(), self.live.engine
        if not old.explored:
            return ranked == _items(lists, at)
        if ranked != _items(lists, at)[: len(ranked)] or lists.lengths[at] > len(old.items):
            return False
        rows = engine.items.ids.rows_of(entry.item for entry in old.items)
        flags = engine.catalog.eligible(query, now).ids
        if rows.min() < 0 or (flags[rows] & FILTERED).take(old.explored, mode="clip").any():
            return False
        lists.write(at, dict(zip(rows.tolist(), (e.score for e in old.items), strict=True)))
        return True

    def _explore(
        self, lists: Lists, snapshot: Snapshot, queries: list[Query], some: list[int]
    ) -> dict[int, list[int]]:
        """Replaces the lists at `some` with ones that explore. Gives the places that do."""
        if not some:
            return {}
        offsets, chosen = snapshot.histories.offsets, np.array(some)
        histories = between(snapshot.histories, offsets[chosen], offsets[chosen + 1])
        exploring = [queries[at]._replace(explore=True) for at in some]
        drawn, places = self.live.engine.recommend(histories, exploring, snapshot.now), {}
        for own, at in enumerate(some):
            plain, (rows, scores) = set(lists.columns(at)[0]), drawn.columns(own)
            places[at] = [place for place, row in enumerate(rows) if row not in plain]
            lists.write(at, dict(zip(rows, scores, strict=True)))
        return places


def _items(lists: Lists, user: int) -> list[str]:
    return list(map(lists.names.__getitem__, lists.rows[user, : lists.lengths[user]].tolist()))
