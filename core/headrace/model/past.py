"""From histories to what the engine's kernels read."""

from headrace.model.histories import Histories
from headrace.model.items import UNKNOWN, Items
from headrace.model.profile import Past
from headrace.model.repeats import hidden_until
from headrace.model.weights import weighed
from headrace.settings.model import ModelSettings


def read_past(histories: Histories, items: Items, settings: ModelSettings) -> Past:
    """A void event gets no row, so it neither hides its item nor is a first contact with it."""
    weights, ratings, void = weighed(histories, settings)
    rows = items.rows(histories.item)
    rows[void] = UNKNOWN
    until = hidden_until(histories, rows, weights, settings)
    return Past(rows, weights, histories.time, until, ratings)
