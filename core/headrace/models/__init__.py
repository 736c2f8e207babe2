"""Models that can be tried beside the engine's own, behind the one interface of `base.Model`."""

from collections import UserDict
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headrace.models.base import Model

_CLASSES = {
    "biased-mf": "BiasedMF",
    "user-knn": "UserKNN",
    "item-knn": "ItemKNN",
    "svd++": "SVDpp",
    "bpr": "BPR",
    "fpmc": "FPMC",
    "fm": "FactorizationMachine",
    "ease": "EASE",
    "neumf": "NeuMF",
    "dmf": "DMF",
    "two-tower": "TwoTower",
}
WITH_FEATURES = ("fm", "two-tower")
"""The models that read the catalogue."""


class _LazyClasses(UserDict[str, Any]):
    """Imports a class when it is looked up, so that the names alone do not wait for numba."""

    def __getitem__(self, name: str) -> Any:
        return getattr(import_module("headrace"), self.data[name])


MODELS: Mapping[str, "type[Model]"] = _LazyClasses(_CLASSES)
