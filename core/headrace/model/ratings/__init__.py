"""Matrix factorisation for explicit ratings."""

from headrace.model.ratings.equations import equations_scratch
from headrace.model.ratings.items import (
    RatedItems,
    fold_in_ratings,
    learn_rating,
)
from headrace.model.ratings.model import BiasedMF

__all__ = [
    "BiasedMF",
    "RatedItems",
    "equations_scratch",
    "fold_in_ratings",
    "learn_rating",
]
