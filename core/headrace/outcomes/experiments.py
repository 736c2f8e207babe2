"""Which users of a placement get which of its variants, and with which rules."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest, xxh32_intdigest

from headrace.placements.built_in import PLACEMENTS
from headrace.placements.definition import SitePlacement, SitePlacements, Variant
from headrace.placements.inheritance import with_inherited

CONTROLLED = "for-you"
"""The built-in placement on which the setting `control_share` is an experiment."""


class Experiment(msgspec.Struct, frozen=True, dict=True, cache_hash=True, omit_defaults=True):
    placement: str
    arms: tuple[Variant, ...]
    """The control group first. Their shares add up to 1."""
    rules: tuple[SitePlacement, ...] = ()
    """What makes each arm's lists. They never change: other rules are another experiment."""
    start: int = 0
    end: int = 0
    """Both in Unix microseconds. The end is 0 while it runs."""
    kept: str = ""
    """The arm whose rules the placement kept, if it was ended by choosing one."""
    from_release: bool = False
    """It began before starts were stored, so `start` is only the time of a later save."""

    @cached_property
    def number(self) -> int:
        """Its identity, and the salt of its split, so that every start draws new groups."""
        identity = Experiment(
            self.placement, self.arms, start=0 if self.from_release else self.start
        )
        return xxh32_intdigest(msgspec.json.encode(identity)) or 1

    @cached_property
    def _bounds(self) -> list[int]:
        return [int(total * 2**64) for total in accumulate(arm.share for arm in self.arms[:-1])]

    def arm(self, user: str) -> int:
        """The same in every process."""
        return bisect_right(self._bounds, xxh3_64_intdigest(user.encode(), self.number))

    @cached_property
    def assignments(self) -> list["Assignment"]:
        """By arm."""
        name = self.placement
        return [Assignment(name, arm.placement, self, at) for at, arm in enumerate(self.arms)]


class Assignment(NamedTuple):
    asked: str
    served: str
    """The placement whose rules make the list."""
    experiment: Experiment | None = None
    arm: int = 0

    def rules(self, placements: SitePlacements) -> SitePlacements:
        """Where to look `served` up. An experiment has its arms' rules itself."""
        return {self.served: self.experiment.rules[self.arm]} if self.experiment else placements


class LivePlacements(dict[str, SitePlacement]):
    """A store's placements, with the experiments that run on them."""

    def __init__(self, placements: SitePlacements, experiments: Iterable[Experiment] = ()) -> None:
        super().__init__(placements)
        self.running = {each.placement: each for each in experiments if not each.end}


def experiment_of(
    name: str, placements: SitePlacements, with_control: bool = False
) -> Experiment | None:
    """That of `control_share` is given only `with_control`, since only the API's lists have it."""
    if not isinstance(placements, LivePlacements):
        return planned(name, placements)
    return placements.running.get(name) if with_control or name not in PLACEMENTS else None


def assign(
    name: str, user: str | None, placements: SitePlacements, with_control: bool = False
) -> Assignment:
    if user is None or not (experiment := experiment_of(name, placements, with_control)):
        return Assignment(name, name)
    return experiment.assignments[experiment.arm(user)]


def planned(name: str, placements: SitePlacements, inherit: bool = True) -> Experiment | None:
    """The experiment that a placement's variants describe, with no start."""
    own = placements.get(name)
    if not (own and own.variants):
        return None
    own = with_inherited(name, placements)
    rest = round(1 - sum(variant.share for variant in own.variants), 9)
    arms = (Variant(name, rest), *own.variants) if rest > 0 else own.variants
    rules = []
    for arm in arms:
        theirs = with_inherited(arm.placement, placements)
        theirs = replace(theirs, variants=(), public=False, fields=theirs.fields or own.fields)
        rules.append(_with_filter_of(own, theirs) if inherit else theirs)
    return Experiment(name, arms, tuple(rules))


def control_experiment(share: float) -> Experiment:
    """What `control_share` describes: its control group gets `trending`."""
    arms = Variant("trending", round(1 - (1 - share), 9)), Variant(CONTROLLED, 1 - share)
    return Experiment(CONTROLLED, arms, tuple(SitePlacement(arm.placement) for arm in arms))


def _with_filter_of(own: SitePlacement, variant: SitePlacement) -> SitePlacement:
    """What a placement keeps out, such as a recalled product, stays out for all its users."""
    if not own.filter.strip():
        return variant
    is_other = variant.filter.strip() not in ("", own.filter.strip())
    both = f"({own.filter}) AND ({variant.filter})" if is_other else own.filter
    exempt = {pin.item for pin in own.pins if pin.always}
    pins = tuple(replace(pin, always=pin.always and pin.item in exempt) for pin in variant.pins)
    return replace(variant, filter=both, pins=pins)
