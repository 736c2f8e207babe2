"""Headrace: a streaming recommender."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headrace.errors import HeadraceError
    from headrace.model.als import ALS
    from headrace.model.listing import Listing
    from headrace.recommender import Recommender
    from headrace.settings import Settings

__all__ = ["ALS", "HeadraceError", "Listing", "Recommender", "Settings"]

_HOMES = {
    "ALS": "headrace.model.als",
    "HeadraceError": "headrace.errors",
    "Listing": "headrace.model.listing",
    "Recommender": "headrace.recommender",
    "Settings": "headrace.settings",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `headrace --help` does not wait for numba.
    if name not in _HOMES:
        raise AttributeError(f"module 'headrace' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
