"""Counts over all histories, wherever they are held."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from headrace.data.weights import event_weights, weight_fault
from headrace.settings.model import ModelSettings
from headrace.store.histories.names import names_in_any_bucket
from headrace.store.redis.connection import Server
from headrace.training.local import LocalTimeline
from headrace.training.timeline import Timeline


class StoreCounts(NamedTuple):
    users: int
    events: int
    newest: int
    """The newest event's time."""


def census(replay: Timeline) -> StoreCounts:
    users, events, newest = zip(*replay.each(_census), strict=True)
    return StoreCounts(sum(users), sum(events), max(newest))


def stored_until(replay: Timeline, time: int) -> int:
    """How many events, of any type, are no newer than `time`."""
    return sum(replay.each(_stored_until, time))


def counted_under(replay: Timeline, settings: ModelSettings) -> int:
    """How many events a refit with these settings would learn from."""
    return sum(replay.each(_counted_under, settings))


def _census(share: LocalTimeline) -> StoreCounts:
    histories = share.histories
    return StoreCounts(len(histories), len(histories.item), int(histories.time.max(initial=0)))


def _stored_until(share: LocalTimeline, time: int) -> int:
    return int(np.count_nonzero(share.histories.time <= time))


def _counted_under(share: LocalTimeline, settings: ModelSettings) -> int:
    return len(share.counted(event_weights(share.histories, settings) > 0))


def types_fault(server: Server, replay: Timeline) -> str | None:
    counts = sum(replay.each(_count_types), Counter[int]())
    with server.session() as session:  # A share on a cluster keeps no names.
        names = names_in_any_bucket(session, server.keys, list(counts))
    return weight_fault({names[key]: counts[key] for key in counts}, replay.engine.settings)


def _count_types(share: LocalTimeline) -> Counter[int]:
    keys, counts = np.unique_counts(share.histories.kind)
    return Counter(dict(zip(keys.tolist(), counts.tolist(), strict=True)))
