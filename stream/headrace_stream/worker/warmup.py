"""Loads or compiles the kernels, so that the first real batch does not wait for them."""

import time

import numpy as np

from headrace.data.query import Query
from headrace.data.updates import Updates
from headrace.engine import Engine
from headrace.events.export import json_records
from headrace.events.formats.messages import Decoder
from headrace.events.memory import to_events
from headrace.settings import Settings
from headrace.store.lists.encode import ListEncoder
from headrace.store.users.memory import MemoryHistories


def warm_kernels(engine: Engine, settings: Settings) -> None:
    """Takes made-up clicks through the step in memory. `engine` learns nothing from them."""
    plain, now = Settings(), time.time_ns() // 1000
    rated = engine.signals.rating.model or engine.settings.rating_scale
    rating = {"event": "rating", "value": 1} if rated else {}
    clicks = [
        {"user": user, "item": item, "timestamp": now, **rating}
        for user, item in zip("aab", ["x", *engine.names[:1], "y", "z"], strict=False)
    ]
    records = json_records(to_events(clicks, plain))
    events, _ = Decoder(plain).decode(records, [0] * len(records))
    histories = MemoryHistories().append(events, now)
    scratch = Engine(settings)
    scratch.learn(Updates.unpack(Updates.of(histories, events.names, plain).pack()))
    lists = scratch.recommend(histories, Query(settings.list_size), now)
    engine.warm_up()
    ListEncoder().encode(lists, np.zeros(len(lists), np.int64), None, 0)
