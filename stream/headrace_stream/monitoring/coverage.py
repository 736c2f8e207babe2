"""From the fleet's window of lists to coverage and its drift."""

import numpy as np
from msgspec.structs import replace

from headrace.arrays import Keys, Longs
from headrace.store.samples import DriftReference, Window
from headrace_stream.monitoring.item_stats import ItemStats

REFERENCE_HALF_LIFE = 7 * 24 * 3600
"""In seconds. Counted in lists, a busy site's reference would follow any slow narrowing."""
PEAK_HALF_LIFE = 90 * 24 * 3600
LONGEST_WEIGHT = 6 * 3600
"""A window weighs the seconds since the last, up to this, so that a long stop skews nothing."""


def survey(
    window: Window, size: int, item_stats: ItemStats, reference: DriftReference, now: float
) -> tuple[dict[str, float], DriftReference]:
    """The figures by their series' names, and the reference once it has taken this window in."""
    keys, places = np.unique(window.listed, return_counts=True)
    rows = item_stats.items.rows(keys)
    # Another process may have learned an item first.
    known = (rows >= 0) & (rows < item_stats.size)
    listable, unknown = item_stats.listable(), np.count_nonzero(~known)
    active = listable & item_stats.recent()
    active[rows[known]] = True
    listable_items = int(listable.sum() + unknown)
    if window.lists == size:
        reference = _updated(reference, len(keys), now)
    # Where users click only what they are shown, the active items would shrink with the lists.
    reference = replace(reference, active=max(reference.active, int(active.sum() + unknown)))
    most = max(listable_items, len(keys))
    active_items = min(round(reference.active), most)
    figures: dict[str, float] = {
        "coverage_window_lists": window.lists,
        "listed_items": len(keys),
        "active_items": active_items,
        "listable_items": listable_items,
    }
    if window.lists:
        figures["cold_start_ratio"] = window.fallbacks / window.lists
    if active_items:
        figures["catalog_coverage_ratio"] = len(keys) / active_items
    if len(keys):
        popular = places[known][item_stats.head()[rows[known]]]
        figures["long_tail_ratio"] = float(1 - popular.sum() / places.sum())
        figures["coverage_gini"] = gini(places, active_items)
    if len(keys) and len(window.clicked):
        figures["list_click_divergence"] = divergence(keys, places, window.clicked)
    # Drift compares counts of items, since a share would fall whenever the catalogue grows.
    if window.lists == size and (usual := min(reference.total / reference.weight, most)):
        figures["coverage_drift"] = len(keys) / usual - 1
    return figures, reference


def gini(places: Longs, items: int) -> float:
    """Of the counts `places`, and as many zeros as make them `items`."""
    ranks = np.arange(items - len(places), items) + 1
    return float(((2 * ranks - items - 1) * np.sort(places)).sum() / (items * places.sum()))


def divergence(keys: Keys, places: Longs, clicked: Keys) -> float:
    """Jensen-Shannon, in bits: 0 for equal shares, and 1 with no item in common."""
    clicked_keys, clicks = np.unique(clicked, return_counts=True)
    _, ours, theirs = np.intersect1d(keys, clicked_keys, assume_unique=True, return_indices=True)
    p, q = places[ours] / places.sum(), clicks[theirs] / clicks.sum()
    return max(float(1 + (p * np.log2(p / (p + q)) + q * np.log2(q / (p + q))).sum() / 2), 0)


def _updated(reference: DriftReference, listed: int, now: float) -> DriftReference:
    seconds = min(max(now - reference.time, 0), LONGEST_WEIGHT) if reference.weight else 1
    kept = 0.5 ** (seconds / REFERENCE_HALF_LIFE)
    total, weight = kept * reference.total + (1 - kept) * listed, kept * reference.weight + 1 - kept
    # A clock that was far ahead must not freeze the reference until that time comes.
    time = min(max(now, reference.time), now + LONGEST_WEIGHT)
    return DriftReference(total, weight, time, reference.active * 0.5 ** (seconds / PEAK_HALF_LIFE))
