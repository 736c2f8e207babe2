"""The range, mean and spread of ratings."""

from typing import Any

import numpy as np

from headrace.arrays import Doubles, Floats
from headrace.errors import HeadraceError


def checked_scale(scale: Any) -> tuple[float, float] | None:
    if scale is None:
        return None
    try:
        low, high = (float(end) for end in np.asarray(scale))
    except (TypeError, ValueError):
        low = high = np.nan
    if not -np.inf < low < high < np.inf:
        raise HeadraceError(
            f"scale must be the lowest rating and then the highest, such as (1, 5), not {scale!r}"
        )
    return low, high


def measured_scale(ratings: Floats, stated: tuple[float, float] | None) -> Doubles:
    """`RatedItems.scale`. With no ratings to measure, the mean is the middle of the scale."""
    seen = (ratings.min(), ratings.max()) if len(ratings) else ()
    low, high = stated or seen or (0, 0)
    # Compared as float32, which the ratings were rounded to.
    if outside := [end for end in seen if not np.float32(low) <= end <= np.float32(high)]:
        raise HeadraceError(
            f"the matrix has a rating of {outside[0]:g}, outside the scale {low:g} to {high:g}; "
            "drop it, or widen the scale"
        )
    values = ratings.astype(np.float64) if seen else np.array([low, high], np.float64)
    return np.array([values.mean(), values.std() or (high - low) / 4 or 1, low, high], np.float64)
