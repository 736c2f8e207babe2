"""Headrace: a streaming recommender."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headrace.challengers.bpr import BPR
    from headrace.challengers.ease import EASE
    from headrace.challengers.fm import FactorizationMachine
    from headrace.challengers.fpmc import FPMC
    from headrace.challengers.knn import ItemKNN, UserKNN
    from headrace.challengers.svdpp import SVDpp
    from headrace.errors import HeadraceError
    from headrace.model.als import ALS
    from headrace.model.listing import Listing
    from headrace.model.ratings import BiasedMF
    from headrace.recommender import Recommender
    from headrace.settings import Settings

__all__ = [
    "ALS",
    "BPR",
    "EASE",
    "FPMC",
    "BiasedMF",
    "FactorizationMachine",
    "HeadraceError",
    "ItemKNN",
    "Listing",
    "Recommender",
    "SVDpp",
    "Settings",
    "UserKNN",
]

_HOMES = {
    "ALS": "headrace.model.als",
    "BPR": "headrace.challengers.bpr",
    "BiasedMF": "headrace.model.ratings",
    "EASE": "headrace.challengers.ease",
    "FPMC": "headrace.challengers.fpmc",
    "FactorizationMachine": "headrace.challengers.fm",
    "HeadraceError": "headrace.errors",
    "ItemKNN": "headrace.challengers.knn",
    "Listing": "headrace.model.listing",
    "Recommender": "headrace.recommender",
    "SVDpp": "headrace.challengers.svdpp",
    "Settings": "headrace.settings",
    "UserKNN": "headrace.challengers.knn",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `headrace --help` does not wait for numba.
    if name not in _HOMES:
        raise AttributeError(f"module 'headrace' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
