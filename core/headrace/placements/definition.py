"""A site's own placements: another one, with more rules."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

from headrace.placements.built_in import Seen

MOST_BOOSTS, MOST_PINS = 20, 100

Time = str | float | None
"""An ISO date or time, in UTC unless it says otherwise, or Unix seconds."""


class Scheduled(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    start: Time = None
    end: Time = None


class Boost(Scheduled, frozen=True):
    where: Annotated[str, Meta(description="A condition, as in a filter.")]
    by: Annotated[float, Meta(ge=1e-6, le=1e6, description="2 doubles an item's chance.")]


class Pin(Scheduled, frozen=True):
    item: Annotated[str, Meta(min_length=1)]
    position: Annotated[int, Meta(ge=1, le=1000, description="The first is 1.")]
    always: Annotated[bool, Meta(description="Whether it skips the placement's filter.")] = False


class Variant(Struct, frozen=True, forbid_unknown_fields=True):
    placement: str
    share: Annotated[float, Meta(gt=0, le=1, description="Of the users.")]


class SitePlacement(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    base: Annotated[str, Meta(description="The placement that it adds its rules to.")] = "for-you"
    filter: Annotated[str, Meta(description="An SQL condition on the catalogue.")] = ""
    boosts: Annotated[tuple[Boost, ...], Meta(max_length=MOST_BOOSTS)] = ()
    pins: Annotated[tuple[Pin, ...], Meta(max_length=MOST_PINS)] = ()
    seen: Seen | None = None
    window: float | str | None = None
    per_category: Annotated[int, Meta(ge=1)] | None = None
    fields: Annotated[tuple[str, ...], Meta(max_length=50)] = ()
    """What each entry tells of its item, unless a request says otherwise."""
    variants: Annotated[tuple[Variant, ...], Meta(max_length=10)] = ()
    """Other placements, which some of its users get instead. The rest are the control group."""
    public: Annotated[bool, Meta(description="Whether a browser's token may ask for it.")] = False


SitePlacements = Mapping[str, SitePlacement]
