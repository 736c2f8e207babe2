"""A site's own placements and its experiments in Redis: one small document, replaced whole."""

import re
from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import force_setattr, replace

from headrace.errors import HeadraceError
from headrace.outcomes.experiments import (
    CONTROLLED,
    Experiment,
    LivePlacements,
    control_experiment,
    planned,
)
from headrace.placements.built_in import PLACEMENTS
from headrace.placements.definition import SitePlacement, SitePlacements
from headrace.placements.inheritance import lineage
from headrace.store.redis.clock import new_stamp, own_time
from headrace.store.redis.connection import Server
from headrace.store.redis.session import script

MOST_PLACEMENTS = 200
MOST_BYTES = 800_000
"""With their previous definitions. The journal needs them in one Kafka message."""
MOST_ENDED = 100
"""Experiments on record. The oldest go first, also to keep within `MOST_BYTES`."""
_FORMAT = 2
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,39}")

# KEYS: the state, the document. ARGV: the stamp that was read, the new one, the new document.
_REPLACE = """#!lua
local found = redis.call('GET', KEYS[2])
if (found and cjson.decode(found).stamp or 0) ~= tonumber(ARGV[1]) then return false end
redis.call('SET', KEYS[2], ARGV[3])
redis.call('HSET', KEYS[1], 'placements', ARGV[2])
return 1
"""


class Saved(msgspec.Struct, frozen=True, omit_defaults=True):
    definition: SitePlacement
    revision: int
    """The stamp of its last change."""
    previous: SitePlacement | None = None
    format: int = 1
    """Format 1 had no `public`, and a token could ask for any placement."""

    def __post_init__(self) -> None:
        # This runs in every decoder, so it upgrades Redis's, the journal's and a backup's alike.
        if self.format == 1:
            force_setattr(self, "definition", replace(self.definition, public=True))
            force_setattr(self, "previous", self.previous and replace(self.previous, public=True))
            force_setattr(self, "format", _FORMAT)


class PlacementSet(msgspec.Struct, frozen=True):
    stamp: int = 0
    """Of the last change; 0 if there never was one."""
    saved: dict[str, Saved] = {}
    experiments: tuple[Experiment, ...] = ()
    """Running and ended, the oldest first."""

    def __post_init__(self) -> None:
        # An earlier version stored only the variants. They go on with the same groups and rules.
        if not self.experiments:
            current = self.current
            found = (
                replace(plan, start=saved.revision, from_release=True)
                for name, saved in self.saved.items()
                if (plan := planned(name, current, inherit=False))
            )
            force_setattr(self, "experiments", tuple(found))

    @property
    def current(self) -> LivePlacements:
        definitions = {name: saved.definition for name, saved in self.saved.items()}
        return LivePlacements(definitions, self.experiments)

    def changed_by(self, wanted: SitePlacements) -> list[str]:
        """Those of `wanted` that are new or differ."""
        current = self.current
        return [name for name in wanted if wanted[name] != current.get(name)]

    def followed_by(self, wanted: SitePlacements, stamp: int) -> "PlacementSet":
        """Refuses a bad name, and more than the store takes."""
        if len(wanted) > MOST_PLACEMENTS:
            raise HeadraceError(f"a site has at most {MOST_PLACEMENTS} placements; remove some")
        saved, current = dict(self.saved), self.current
        for name in self.changed_by(wanted):
            check_name(name)
            saved[name] = Saved(wanted[name], stamp, current.get(name), _FORMAT)
        plans = {name: planned(name, wanted) for name in sorted({*current, *wanted})}
        changed = {name: plan for name, plan in plans.items() if plan != planned(name, current)}
        return self._with({name: saved[name] for name in sorted(wanted)}, changed, stamp)

    def with_control(self, plan: Experiment, stamp: int) -> "PlacementSet":
        return self._with(self.saved, {CONTROLLED: plan}, stamp)

    def keeping(self, experiment: Experiment, kept: str, stamp: int) -> "PlacementSet":
        """Ends a running experiment, and makes the rules of `kept` its placement's own."""
        name, arms = experiment.placement, [arm.placement for arm in experiment.arms]
        wanted = self.current
        if kept != name and name in PLACEMENTS:
            raise HeadraceError(
                f"{name} is built in and cannot change; ask for {kept} in its place"
            )
        if kept not in (name, *arms):
            choices = ", ".join(dict.fromkeys([name, *arms]))
            raise HeadraceError(f"{kept[:60]!r} is not in the experiment; keep one of {choices}")
        if own := wanted.get(name):
            rules = own if kept == name else experiment.rules[arms.index(kept)]
            # It goes on following its base, if the variant has that base too.
            bases = lineage(name, wanted)[1:]
            if bases and kept != name and bases[0] in lineage(kept, wanted):
                plan = planned(name, {each: wanted[each] for each in wanted if each not in bases})
                rules = plan.rules[arms.index(kept)] if plan else rules
            wanted[name] = replace(rules, variants=(), public=own.public)
        ended = replace(experiment, end=_time_of(stamp), kept=kept)
        experiments = tuple(ended if each == experiment else each for each in self.experiments)
        return replace(self, experiments=experiments).followed_by(wanted, stamp)

    def _with(
        self, saved: dict[str, Saved], plans: Mapping[str, Experiment | None], stamp: int
    ) -> "PlacementSet":
        """Ends the experiments on the placements in `plans`, and starts those that have a plan."""
        now = _time_of(stamp)
        experiments = [
            replace(each, end=now) if each.placement in plans and not each.end else each
            for each in self.experiments
        ]
        experiments += [replace(plan, start=now) for plan in plans.values() if plan]
        while True:
            following = PlacementSet(stamp, saved, tuple(experiments))
            ended = [each for each in experiments if each.end]
            if len(ended) <= MOST_ENDED and len(encode(following)) <= MOST_BYTES:
                return following
            if not ended:
                raise HeadraceError(
                    "the placements, their previous definitions and their experiments would take "
                    f"over {MOST_BYTES:,} bytes; shorten or remove some"
                )
            experiments.remove(min(ended, key=lambda each: each.end))


Change = Callable[[int], PlacementSet]
"""Makes the next set, given its stamp."""

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(PlacementSet).decode


def _time_of(stamp: int) -> int:
    """A stamp may be far ahead of the time, and an experiment counts events by their times."""
    return min(stamp, own_time())


def check_name(name: str) -> None:
    if name in PLACEMENTS:
        raise HeadraceError(f"{name} is a built-in placement; give yours another name")
    if not _NAME.fullmatch(name):
        raise HeadraceError(
            f"{name[:60]!r} cannot name a placement; use up to 40 lower-case letters, digits, "
            "- and _, and begin with a letter or a digit"
        )


class StoredPlacements:
    def __init__(self, server: Server) -> None:
        self._server, self._keys = server, server.keys

    def read(self) -> PlacementSet:
        found = self._server.call(("GET", self._keys.placements))
        return decode(found) if found else PlacementSet()

    def replace(self, read: PlacementSet, wanted: SitePlacements) -> PlacementSet | None:
        """None, and writes nothing, if another writer has come since `read`."""
        if wanted == read.current:
            return read
        return self.change(read, lambda stamp: read.followed_by(wanted, stamp))

    def change(self, read: PlacementSet, make: Change) -> PlacementSet | None:
        """As `replace`, for any change of `read`."""
        following = make(new_stamp(self._server))
        return following if self._swap(read, following) else None

    def start_control(self, share: float) -> PlacementSet | None:
        """Starts the experiment of `control_share` unless it runs. None after a conflict."""
        read, plan = self.read(), control_experiment(share)
        earlier = [each for each in read.experiments if each.placement == CONTROLLED]
        if any(each.arms == plan.arms and not each.end for each in earlier):
            return read
        # An earlier version noted only among its counts that this experiment was running.
        noted = "HEXISTS", self._keys.outcomes + ":running", plan.number
        adopted = replace(plan, from_release=not earlier and bool(self._server.call(noted)))
        return self.change(read, lambda stamp: read.with_control(adopted, stamp))

    def redo(self, earlier: PlacementSet) -> PlacementSet:
        """Stores a set from the journal or a backup, unless Redis has a later one. Gives either."""
        while (found := self.read()).stamp < earlier.stamp:
            # A new Redis's clock may be behind, and the next change needs a later stamp than this.
            new_stamp(self._server, after=earlier.stamp)
            if self._swap(found, earlier):
                return earlier
        return found

    def _swap(self, old: PlacementSet, new: PlacementSet) -> bool:
        keys = [self._keys.state, self._keys.placements]
        return bool(self._server.call(script(_REPLACE, keys, old.stamp, new.stamp, encode(new))))
