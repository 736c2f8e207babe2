"""What the kernels that make a list read, and where they work."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Floats, Ints
from headrace.data.counts import LAST_TIME
from headrace.data.profile import DEPTH, Profile, empty_profile
from headrace.kernels.simd import LANES, aligned_zeros, padded
from headrace.models.als.fold_in import fold_in_scratch
from headrace.ranking.features import ITEM_FEATURES, USER_FEATURES
from headrace.signals.candidates import Candidates
from headrace.signals.covisitation import Neighbours, empty_neighbours
from headrace.signals.factors import ItemFactors
from headrace.signals.live import Live, Switches

QUOTA = 40
"""How many candidates each source puts forward."""
_SOURCES = 10


class Newcomers(NamedTuple):
    """Items whose factors are guessed from the catalogue."""

    rows: Ints
    tiles: Floats
    """With `rows`, what a search reads: as `ItemFactors.tiles` and `ItemFactors.by_norm`."""
    stand_in: Doubles
    """The row of the trend that the ranker is shown for an item with no events."""


NO_ROWS = np.zeros(0, np.int32)
NO_NEWCOMERS = Newcomers(NO_ROWS, np.zeros((0, 0, LANES), np.float32), np.zeros(LAST_TIME + 1))


class Model(NamedTuple):
    """All that `describe` reads."""

    live: Live
    taste: ItemFactors
    boosts: Floats
    """(2, DEPTH): each fold-in's confidence in an item of weight 1, less 1, by the item's age."""
    switches: Switches
    newcomers: Newcomers
    offered: Ints
    """If there are any, these are the candidates, and none is retrieved."""


class Folding(NamedTuple):
    rows: Ints
    boosts: Floats
    scratch: Floats
    folded: Floats
    """Long-term taste, the present visit, and the vector between them."""


class Workspace(NamedTuple):
    """One thread's scratch. After `describe` it holds the candidates and their features."""

    profile: Profile
    neighbours: Neighbours
    folding: Folding
    candidates: Candidates
    user_features: Floats
    tiles: Floats
    """(tiles, ITEM_FEATURES and then any extra ones, LANES): a vector of candidates at a time."""
    liked: Ints
    """One number: how many of the profile's rows are filled."""


def empty_workspace(items: int, rank: int, k: int, extras: int = 0) -> Workspace:
    most = padded((_SOURCES * QUOTA + k) * 9 // 8 + 1)
    profile = empty_profile(items)
    rows, chosen = np.zeros((2, most), np.int32)
    scores = aligned_zeros(padded(items) + 2 * LANES)
    fold_rows, fold_boosts = np.zeros(DEPTH, np.int32), np.zeros(DEPTH, np.float32)
    return Workspace(
        profile,
        empty_neighbours(items),
        Folding(fold_rows, fold_boosts, fold_in_scratch(rank), aligned_zeros(3, rank)),
        Candidates(rows, np.zeros(2, np.int32), profile.marks, scores, chosen),
        np.zeros(len(USER_FEATURES), np.float32),
        aligned_zeros(most // LANES, len(ITEM_FEATURES) + extras, LANES),
        np.zeros(1, np.int32),
    )
