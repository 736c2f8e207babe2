"""Brings a generation or checkpoint of an earlier release up to date."""

from collections.abc import Mapping

import numpy as np

from headrace.arrays import Array
from headrace.data.counts import ENOUGH_PEOPLE, SLOWEST, empty_counts, log_counts
from headrace.data.items import pack_names, unpack_names
from headrace.ranking.ranker import Ranker
from headrace.signals.shared.tables import State, named, wrong_shape

_FEATURES = """
    last_fast last_slow last_next last_back visit_fast visit_slow visit_next visit_back taste_fast
    taste_slow taste_next taste_cosine visit_cosine popularity_unlike_user age_unlike_user
    new_since_last_visit trend_0 trend_1 trend_2 trend_3 trend_4 trend_5 trend_6 age_in_events
    age_in_seconds idle_seconds norm sgd_visit sgd_taste taste_dot visit_dot liked_before"""
_USER_FEATURES = """
    is_known events idle_seconds last_pause visit_length since_last_visit last_weight
    last_fast_pairs last_slow_pairs taste_norm visit_norm popularity item_age"""


def upgraded(state: Mapping[str, Array], uses_trend: bool) -> State:
    """Format 1 counted events, not people, and its ranker knew its features by their places."""
    state = dict(state)
    if "trend.newcomers" in state:
        return state
    counts = empty_counts(len(state["keys"]))
    # Later, each item's newest people waited uncounted. The next refit counts them.
    if state.pop("trend.pending", None) is not None:
        return named(counts, "trend.") | state
    if state["trend.items"].shape != counts.items.shape:
        raise wrong_shape("trend.items")
    counts.items[:], counts.clock[:] = state["trend.items"], state["trend.clock"]
    people = np.ceil(np.exp2(levels := log_counts(counts, SLOWEST)))
    counts.people[:] = np.isfinite(levels) * people.clip(ENOUGH_PEOPLE)
    counts.followers[0] = (people - ENOUGH_PEOPLE + 1).clip(0).sum()

    extras = unpack_names(state.pop("extras")) if "extras" in state else []
    state["ranker.features"] = pack_names(features := _FEATURES.split() + extras)
    state["ranker.user_features"] = pack_names(_USER_FEATURES.split())
    old = Ranker.load(state, "ranker.")
    # With the trend switched off, its features were all 0.
    kept = [name for name in features if uses_trend or not name.startswith("trend_")]
    ranker = old.over(kept, old.user_features)
    return named(counts, "trend.") | state | ranker.state("ranker.")
