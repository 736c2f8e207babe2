"""How events are weighed and the engine learns."""

import re
from typing import Annotated

from pydantic import Field, ValidationInfo, field_validator

from headrace.settings.base import CurrencySection
from headrace.settings.event_types import event_type
from headrace.settings.signals import CHOICES

LARGEST_RATING = 1e6
"""With no stated scale, a value further from 0 than this is no rating."""
DEFAULT_WEIGHTS = {
    "view": 1.0,
    "click": 1.0,
    "cart": 2.0,
    "purchase": 3.0,
    "rating": 1.0,
    "dislike": -1.0,
}
_SCALE = re.compile(r"\s*(-?\d+(?:\.\d+)?)\s*(?:-|,|\.\.)\s*(-?\d+(?:\.\d+)?)\s*")


class ModelSettings(CurrencySection):
    weights: dict[str, float] = DEFAULT_WEIGHTS
    """Weights of event types, added to the defaults. Negative is a dislike. A usual name such as
    AddToCart weighs as its standard type, and an unknown type weighs 0."""
    rating_scale: tuple[float, float] | None = None
    """The lowest and highest rating, such as 1-5. A click's value is then a rating too."""
    repeats: bool = False
    """Whether a list may hold items that its user has seen. Disliked items stay out."""
    repeat_after_days: dict[str, Annotated[float, Field(ge=0, le=36_500)]] = Field({})
    """By event type, the days after which its item may be listed again, such as {purchase = 30}."""
    per_category: int | None = Field(None, ge=1)
    """The most items of one category in a list. No limit by default."""
    explore_share: float = Field(0.02, ge=0, le=0.5)
    """The share of the API's slots that go to little-shown items."""
    signals: list[str] = Field([name for name in CHOICES["signals"] if name != "rating"])
    """What the engine uses. Leave one out to see with `headrace evaluate` what it adds. Add rating
    to let predicted ratings shape lists too."""
    challengers: list[str] = Field([])
    """Further models that each refit fits, as more signals for the ranker, such as ease,bpr."""
    factors: int = Field(64, ge=1, le=1024)
    """The rank of the ALS model."""
    alpha: float = Field(5, gt=0)
    """How much more confident ALS is of an event than of its absence."""
    regularization: float = Field(6, gt=0)
    """The ridge term of ALS and of fold-in."""
    iterations: int = Field(10, ge=1)
    """ALS iterations in a refit."""
    taste_decay: float = Field(0.99, gt=0, le=1)
    """What is left of an item's part in long-term taste after each newer item."""
    visit_decay: float = Field(0.6, gt=0, le=1)
    """What is left of an item's part in the present visit after each newer item."""
    seed: int = Field(0, ge=0)
    """Seeds every random choice of the engine."""

    @field_validator("weights")
    @classmethod
    def _keep_default_weights(cls, weights: dict[str, float]) -> dict[str, float]:
        return DEFAULT_WEIGHTS | {event_type(name): weight for name, weight in weights.items()}

    @field_validator("rating_scale", mode="before")
    @classmethod
    def _read_scale(cls, scale: object) -> object:
        if not isinstance(scale, str):
            return scale
        if not (ends := _SCALE.fullmatch(scale)):
            raise ValueError("give the lowest and the highest rating, such as 1-5 or -10..10")
        return ends.groups()

    @field_validator("challengers", mode="before")
    @classmethod
    def _read_names(cls, names: object) -> object:
        return names.replace(",", " ").split() if isinstance(names, str) else names

    @field_validator("rating_scale")
    @classmethod
    def _put_low_first(cls, scale: tuple[float, float] | None) -> tuple[float, float] | None:
        if scale and not -LARGEST_RATING <= scale[0] < scale[1] <= LARGEST_RATING:
            raise ValueError("give the lowest rating and then a higher one, each within 1e6 of 0")
        return scale

    @field_validator("signals", "challengers")
    @classmethod
    def _name_known_signals_once(cls, names: list[str], field: ValidationInfo) -> list[str]:
        choices = CHOICES[str(field.field_name)]
        if unknown := [name for name in names if name not in choices]:
            raise ValueError(f"there is no {unknown[0]!r}; use {', '.join(choices)}")
        return list(dict.fromkeys(names))

    @field_validator("repeat_after_days")
    @classmethod
    def _name_types_as_events_do(cls, days: dict[str, float]) -> dict[str, float]:
        return {event_type(name): wait for name, wait in days.items()}
