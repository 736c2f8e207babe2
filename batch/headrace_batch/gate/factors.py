"""Whether the very factors that would be served fit the histories."""

import numpy as np

from headrace.model.engine import Engine
from headrace.model.timeline import Timeline


def longest_norm(engine: Engine) -> float:
    return float(np.linalg.norm(engine.taste.factors.astype(np.float64), axis=1).max(initial=0))


def excess_loss(replay: Timeline) -> float:
    """How far the ALS loss of the engine's item factors lies above that after one more iteration.

    Fitted factors have almost nothing left to gain. Ones in the wrong rows, at the wrong scale or
    from other data have much, and no earlier generation is needed to tell.
    """
    settings, taste = replay.engine.settings, replay.engine.taste
    if not longest_norm(replay.engine):
        return 0.0
    factoring = replay.factoring()
    factoring.load(len(replay))
    factoring.fold_in(taste.factors, taste.diagonal)
    items = np.ascontiguousarray(taste.factors[:, : settings.factors])
    loss = factoring.loss(items)
    return loss / factoring.loss(factoring.fit(1, items)) - 1
