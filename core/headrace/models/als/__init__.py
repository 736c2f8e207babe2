"""Alternating least squares for implicit feedback."""

from headrace.models.als.model import ALS

__all__ = ["ALS"]
