"""A user's ALS vectors: long-term taste, the present visit, and the one to search with."""

import numpy as np

from headrace.arrays import Floats, Longs, Single
from headrace.data.profile import DEPTH, EncodedHistories, Profile, clear_marks, read_profile
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.linalg import add_scaled, clear
from headrace.models.als.fold_in import fold_in
from headrace.ranking.workspace import Folding, Model, Workspace
from headrace.signals.factors import ItemFactors, dot


def age_boosts(alpha: float, decays: tuple[float, float]) -> Floats:
    """alpha * decay^age, and 0 once that is too faint to matter."""
    shares = np.array(decays)[:, None] ** np.arange(DEPTH)
    return np.array(alpha * shares * (shares >= 0.01), np.float32)


@inline
def _fold(
    taste: ItemFactors, boosts: Floats, profile: Profile, liked: int, folding: Folding, which: int
) -> Single:
    """Solves for one of the user's vectors, and returns its norm."""
    count, out = 0, folding.folded[which]
    for age, row in enumerate(profile.rows[:liked]):
        folding.rows[count] = row
        folding.boosts[count] = boosts[which, age] * profile.weights[age]
        count += row < len(taste.factors) and boosts[which, age] > 0
    fold_in(
        taste.factors, taste.diagonal, folding.rows, folding.boosts, count, folding.scratch, out
    )
    return np.sqrt(dot(out, 0, out, 0, len(out)))


@inline
def blend_tastes(folded: Floats, norms: tuple[Single, Single]) -> Single:
    """Writes the vector between the two tastes, to search once for both; returns its norm."""
    between = folded[2]
    clear(between, len(between))
    for which, norm in enumerate(norms):
        add_scaled(
            between, np.float32(1) / max(norm, np.float32(1e-9)), folded[which], len(between)
        )
    return np.sqrt(dot(between, 0, between, 0, len(between)))


@inline
def fold_tastes(model: Model, liked: int, space: Workspace) -> tuple[Single, Single]:
    return (
        _fold(model.taste, model.boosts, space.profile, liked, space.folding, 0),
        _fold(model.taste, model.boosts, space.profile, liked, space.folding, 1),
    )


@no_alloc
def fold_users(
    model: Model, past: EncodedHistories, offsets: Longs, space: Workspace, vectors: Floats
) -> None:
    """Writes the vector that `describe` would search with, for each user."""
    for user in range(len(vectors)):
        start, stop = offsets[user], offsets[user + 1]
        liked = read_profile(past, start, stop, model.switches.repeats, space.profile)
        blend_tastes(space.folding.folded, fold_tastes(model, liked, space))
        for at, value in enumerate(space.folding.folded[2]):
            vectors[user, at] = value
        clear_marks(past.row[start:stop], space.profile.marks)
