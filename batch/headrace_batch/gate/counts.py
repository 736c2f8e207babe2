"""Counts over all histories, wherever they are held."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from headrace.data.weights import weighed, weight_fault
from headrace.settings.model import ModelSettings
from headrace.store.histories.names import names_in_any_bucket
from headrace.store.redis.connection import Server
from headrace.training.timeline import LocalTimeline, Timeline


class StoreCounts(NamedTuple):
    users: int
    events: int
    newest: int
    """The newest event's time."""


def store_counts(timeline: Timeline) -> StoreCounts:
    users, events, newest = zip(*timeline.each(_store_counts), strict=True)
    return StoreCounts(sum(users), sum(events), max(newest))


def _store_counts(shard: LocalTimeline) -> StoreCounts:
    histories = shard.histories
    newest = int(histories.time.max(initial=0))
    return StoreCounts(len(histories), stored_until(shard, newest), newest)


def stored_until(shard: LocalTimeline, time: int) -> int:
    """How many events of any type are no newer than `time`. Those not held count as older."""
    return int(np.count_nonzero(shard.histories.time <= time) + shard.histories.omitted().sum())


def counted_under(shard: LocalTimeline, settings: ModelSettings) -> int:
    """How many events a refit with these settings would learn from."""
    return len(shard.counted(weighed(shard.histories, settings).weights > 0))


def event_types_error(server: Server, timeline: Timeline) -> str | None:
    counts = sum(timeline.each(_count_types), Counter[int]())
    with server.session() as session:  # A shard on a cluster keeps no names.
        names = names_in_any_bucket(session, list(counts))
    return weight_fault({names[key]: counts[key] for key in counts}, timeline.engine.settings)


def _count_types(shard: LocalTimeline) -> Counter[int]:
    keys, counts = np.unique_counts(shard.histories.kind)
    return Counter(dict(zip(keys.tolist(), counts.tolist(), strict=True)))
