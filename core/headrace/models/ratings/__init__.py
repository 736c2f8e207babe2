"""Matrix factorisation for explicit ratings."""

from headrace.models.ratings.model import BiasedMF

__all__ = ["BiasedMF"]
