"""Alternating least squares for implicit feedback."""

from headrace.model.als.model import ALS

__all__ = ["ALS"]
