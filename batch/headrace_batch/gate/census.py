"""Counts over all histories, wherever they are held."""

from typing import NamedTuple

import numpy as np

from headrace.model.replay import Replay
from headrace.model.timeline import Timeline
from headrace.model.weights import event_weights
from headrace.settings.model import ModelSettings


class Census(NamedTuple):
    users: int
    events: int
    newest: int
    """The newest event's time."""


def census(replay: Timeline) -> Census:
    users, events, newest = zip(*replay.each(_census), strict=True)
    return Census(sum(users), sum(events), max(newest))


def stored_until(replay: Timeline, time: int) -> int:
    """How many events, of any type, are no newer than `time`."""
    return sum(replay.each(_stored_until, time))


def counted_under(replay: Timeline, settings: ModelSettings) -> int:
    """How many events a refit with these settings would learn from."""
    return sum(replay.each(_counted_under, settings))


def _census(share: Replay) -> Census:
    histories = share.histories
    return Census(len(histories), len(histories.item), int(histories.time.max(initial=0)))


def _stored_until(share: Replay, time: int) -> int:
    return int(np.count_nonzero(share.histories.time <= time))


def _counted_under(share: Replay, settings: ModelSettings) -> int:
    return len(share.counted(event_weights(share.histories, settings) > 0))
