"""Which users of a placement get which of its variants."""

from bisect import bisect_right
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest, xxh32_intdigest

from headrace.placements.definition import SitePlacements, Variant


class Experiment(msgspec.Struct, frozen=True, dict=True, cache_hash=True):
    placement: str
    arms: tuple[Variant, ...]
    """The control group first. Their shares add up to 1."""

    @cached_property
    def number(self) -> int:
        """Its identity, and the salt of its split: other arms make another experiment."""
        return xxh32_intdigest(msgspec.json.encode(self)) or 1

    @cached_property
    def _bounds(self) -> list[int]:
        return [int(total * 2**64) for total in accumulate(arm.share for arm in self.arms[:-1])]

    def arm(self, user: str) -> int:
        """The same in every process."""
        return bisect_right(self._bounds, xxh3_64_intdigest(user.encode(), self.number))


class Assignment(NamedTuple):
    asked: str
    served: str
    """The placement whose rules make the list."""
    experiment: Experiment | None = None
    arm: int = 0


def experiment_of(
    name: str, placements: SitePlacements, control_share: float = 0
) -> Experiment | None:
    """`control_share` is an experiment on `for-you`, whose control group gets `trending`."""
    if (own := placements.get(name)) and own.variants:
        found = _experiment(name, own.variants, name)
        return found if len(found.arms) > 1 else None
    if control_share and name == "for-you":
        return _experiment(name, (Variant(name, 1 - control_share),), "trending")
    return None


def assign(
    name: str, user: str | None, placements: SitePlacements, control_share: float = 0
) -> Assignment:
    if user is None or not (experiment := experiment_of(name, placements, control_share)):
        return Assignment(name, name)
    arm = experiment.arm(user)
    return Assignment(name, experiment.arms[arm].placement, experiment, arm)


@lru_cache(1024)
def _experiment(name: str, variants: tuple[Variant, ...], control: str) -> Experiment:
    rest = round(1 - sum(variant.share for variant in variants), 9)
    return Experiment(name, (Variant(control, rest), *variants) if rest > 0 else variants)
