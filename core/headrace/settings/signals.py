"""The registry of signals. It names classes as text, so that settings do not wait for numba."""

from typing import Literal, NamedTuple


class Registered(NamedTuple):
    path: str
    """The module under `headrace.signals`, which bears the signal's name, and its class."""
    setting: Literal["signals", "challengers"] | None = None
    """The setting that must name the signal for it to be used. With None it always is."""


SIGNALS = {
    "repeat": Registered("repeat.Repeat"),
    "age": Registered("age.Age"),
    "own_items": Registered("own_items.OwnItems"),
    "orders": Registered("orders.Orders"),
    "sales": Registered("sales.Sales"),
    "add_ons": Registered("add_ons.AddOns"),
    "bestsellers": Registered("bestsellers.Bestsellers"),
    "latest": Registered("latest.Latest"),
    "catalog": Registered("catalog.CatalogSignal"),
    "embedding": Registered("embedding.Embedding"),
    "covisitation": Registered("covisitation.Covisitation", "signals"),
    "trend": Registered("trend.Trend", "signals"),
    "sgd": Registered("sgd.Sgd", "signals"),
    "fold_in": Registered("fold_in.FoldIn", "signals"),
    "rating": Registered("rating.Rating", "signals"),
    "svd++": Registered("rating.Rating", "challengers"),
    "fm": Registered("rating.Rating", "challengers"),
    "challengers": Registered("challengers.Challengers"),
}
"""Signals retrieve in this order, so the slowest source of candidates comes last."""

LINEAR = ("user-knn", "item-knn", "bpr", "fpmc", "ease")
NEURAL = ("neumf", "dmf", "two-tower")
"""The models of likes, of which the signal `challengers` fits those that its setting names."""

CHOICES = {
    setting: [name for name, entry in SIGNALS.items() if entry.setting == setting]
    for setting in ("signals", "challengers")
}
CHOICES["signals"].append("ranker")
CHOICES["challengers"] += [*LINEAR, *NEURAL]
