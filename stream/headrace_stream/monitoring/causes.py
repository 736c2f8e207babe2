"""Why lists came from the fallback."""

import numpy as np

from headrace.model.engine import Engine
from headrace.model.histories import Histories
from headrace.model.weights import are_likes

CAUSES = NO_HISTORY, NO_LIKED_ITEM, UNKNOWN_ITEMS, DEGRADED = (
    "no_history",
    "no_liked_item",
    "unknown_items",
    "degraded",
)


def causes(engine: Engine, histories: Histories, users: list[int], up: bool) -> dict[str, int]:
    """How many of these users' fallback lists have each cause. `up`: histories could be read."""
    offsets = histories.offsets.tolist()
    known = [user for user in users if offsets[user] < offsets[user + 1]]
    counts = {NO_HISTORY if up else DEGRADED: len(users) - len(known)}
    if known:
        chosen = np.zeros(len(histories), np.bool_)
        chosen[known] = True
        events = np.flatnonzero(chosen.repeat(np.diff(histories.offsets)))
        liked = events[are_likes(histories, events, engine.settings)]
        strange = liked[engine.items.rows(histories.item[liked]) < 0]
        counts[UNKNOWN_ITEMS] = len(set(histories.offsets.searchsorted(strange, "right").tolist()))
        counts[NO_LIKED_ITEM] = len(known) - counts[UNKNOWN_ITEMS]
    return counts
