"""Matrix factorisation for explicit ratings."""

from headrace.models.ratings.als import equations_scratch
from headrace.models.ratings.items import (
    RatedItems,
    fold_in_ratings,
    learn_rating,
)
from headrace.models.ratings.model import BiasedMF

__all__ = [
    "BiasedMF",
    "RatedItems",
    "equations_scratch",
    "fold_in_ratings",
    "learn_rating",
]
