"""Each placement's ranker, and the calls of the ranking kernel that score with it."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numba import typeof
from numba._dispatcher import compute_fingerprint

from headrace.arrays import Array, Bytes, Floats, Ints
from headrace.data.histories import RECENT
from headrace.data.lists import PERSONAL, TRENDING, Lists, empty_lists
from headrace.data.profile import FILTERED, EncodedHistories
from headrace.errors import HeadraceError
from headrace.kernels.simd import LANES
from headrace.placements.built_in import COUNTED, PLACEMENTS
from headrace.ranking.kernel import (
    LOCAL_QUOTA,
    UNUSED,
    WHOLE_SITE,
    Choice,
    ListMode,
    Local,
    Workspace,
    empty_workspace,
    rank_users,
)
from headrace.ranking.ranker import Ranker
from headrace.signals.registry import Signals
from headrace.signals.shared.base import Feature, UserBatch
from headrace.signals.shared.tables import State

OTHER_VERSION = "the model was made by another version of Headrace; run a refit"
NO_ROWS = np.zeros(0, np.int32)
NO_FLAGS = np.zeros(1, np.uint8)
NO_BOOSTS = np.zeros(0, np.float32)
_LEAST_ROOM = 128
_RETIRED = {"never_met"}
"""Features that stored rankers may name, and that they do well without."""


class Scope(NamedTuple):
    """Which items a list is made from."""

    now: int
    mode: ListMode
    window: float | None = None
    flags: Bytes = NO_FLAGS
    """By row: `FILTERED` and `IN_CATALOG`. It may be shared, so copy it to change it."""
    given: Ints | None = None
    """The only items to rank, or None to retrieve."""
    extra: Ints = NO_ROWS
    """Ranked beside those that are retrieved."""
    boosts: Floats = NO_BOOSTS
    """By row, if any: the log of the item's factor."""
    passed: Ints | None = None
    """Every row that the filters let through, if there are any."""
    cart: tuple[int, ...] = ()
    """The user's, oldest first, if a condition reads it."""
    local: Local = WHOLE_SITE
    answers: Ints = NO_ROWS
    """As `Choice.answers`."""

    def without(self, rows: list[int]) -> "Scope":
        if not rows:
            return self
        flags = self.flags.copy()
        flags[rows] |= FILTERED
        return self._replace(flags=flags)


class FeatureRows(NamedTuple):
    """What lies behind one user's scores."""

    rows: Ints
    user: Floats
    features: Floats
    """(rows, the ranker's features)"""


class Scratch(NamedTuple):
    room: int
    space: Workspace
    by_signal: list[Any]


class Scorer:
    """A ranker over the signals that it names. Any number of threads may use it at once."""

    def __init__(self, signals: Signals, placement: str, ranker: Ranker) -> None:
        names = {*ranker.features} - _RETIRED
        used = [
            each
            for each in signals
            if names & {own.name for own in each.features}
            or (placement in each.blends and not each.features)
        ]
        self._placement, self.log_scores = placement, placement not in COUNTED
        with_rare = any(signal.rare for signal in used)
        self.used = {each.name for each in used}
        self.signals = [each for each in signals if with_rare or not each.rare]
        self.features: list[Feature] = []
        user_features: list[str] = []
        self._layout = np.full((len(self.signals), 3), UNUSED, np.int32)
        for at, signal in enumerate(self.signals):
            if signal in used:
                self._layout[at] = (
                    len(self.features),
                    len(user_features),
                    placement not in signal.describes_only,
                )
                self.features += [
                    own._replace(part=own.part or signal.name) for own in signal.features
                ]
                user_features += signal.user_features
        features = [feature.name for feature in self.features]
        if not names <= {*features} or not {*ranker.user_features} <= {*user_features}:
            raise HeadraceError(OTHER_VERSION)
        fixed = [own.name for own in self.features if own.fixed]
        learned = ranker.over([name for name in features if name not in fixed], user_features)
        self.ranker = learned.over(features, user_features)
        blend = ChainMap(*(dict(each.blends.get(placement, {})) for each in used))
        for at, own in enumerate(self.features):
            if own.fixed:
                self.ranker.weights.linear[at] = blend.get(own.name, 0)
            if own.silent is not None:
                low, high = self.ranker.bounds[at].tolist()
                self.features[at] = own._replace(silent=min(max(own.silent, low), high))
        self.by_part = {own.part or each.name: each for each in used for own in each.features}
        self._linear = dict(zip(features, self.ranker.weights.linear.tolist(), strict=True))
        self._counts, self._capacity = signals.counts, signals.capacity
        self._quota = sum(signal.quota for signal in used)
        self._idle: list[Scratch] = []
        self._compiled: dict[bytes, Callable[..., None]] = {}

    def best(self, events: EncodedHistories, scope: Scope, k: int) -> Lists:
        lists = empty_lists(len(events.offsets) - 1, k, [])
        if scope.given is not None and not len(scope.given):
            lists.sources[:] = np.where(np.diff(events.offsets), PERSONAL, TRENDING)
            return lists
        with self.scratch(scope, k) as scratch:
            self.run(events, scope, scratch, lists)
        return lists

    def feature_rows(self, events: EncodedHistories, scope: Scope) -> FeatureRows:
        """For one user, and those of the scope's given items that they may be shown."""
        with self.scratch(scope) as scratch:
            self.run(events, scope, scratch, empty_lists(1, 0, []))
            space = scratch.space
            count = space.candidates.filled[0]
            features = np.hstack(list(space.tiles[: count // LANES + 1])).T[:count]
            parts = space.candidates.rows[:count], space.user_features, features
            return FeatureRows._make(part.copy() for part in parts)

    @contextmanager
    def scratch(self, scope: Scope, k: int = 0) -> Iterator[Scratch]:
        """Lends one thread's memory, with the scope's flags in it."""
        room = max(
            k + len(scope.extra) + min(k + LOCAL_QUOTA, len(scope.local.rows)),
            _LEAST_ROOM,
            0 if scope.given is None else len(scope.given),
            RECENT * scope.mode.own_only,
        )
        try:
            scratch = self._idle.pop()
        except IndexError:
            scratch = None
        if not scratch or scratch.room < room:
            sizes = self._capacity, room + self._quota, len(self.signals)
            by_signal = [signal.scratch(self._capacity) for signal in self.signals]
            scratch = Scratch(room, empty_workspace(*sizes, self.ranker.weights), by_signal)
        scratch.space.profile.flags[:] = scope.flags
        yield scratch
        self._idle.append(scratch)

    def run(self, events: EncodedHistories, scope: Scope, scratch: Scratch, lists: Lists) -> None:
        (now, mode, window, _, given, extra, boosts, *_), (_, space, by_signal) = scope, scratch
        asked = self._placement, lists.rows.shape[1], window, self._counts, given is None
        batch = UserBatch(events, now, *asked, self._linear, space.profile, scope.passed)
        inputs = tuple(
            each.inputs(own, batch) for each, own in zip(self.signals, by_signal, strict=True)
        )
        model = inputs, self._layout, self.ranker.weights, self.ranker.bounds, self._counts
        out = lists.rows, lists.scores, lists.lengths, lists.sources
        rows = extra if given is None else given
        choice = Choice(given is None, rows, boosts, self.log_scores, scope.local, scope.answers)
        arguments = *model, events, now, mode, choice, space, out
        # numba takes longer to find the types of the model's arrays than to make a list. They
        # never change, so only the other arguments are looked at.
        if (types := compute_fingerprint((events, now, mode, choice, out))) not in self._compiled:
            self._compiled[types] = rank_users.compile(typeof(arguments).types)  # type: ignore[attr-defined]
        self._compiled[types](*arguments)


class Scorers:
    """By placement. One that the generation has no ranker for gets the signals' fixed blend."""

    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self._rankers: dict[str, Ranker] = {}
        self._version, self._scorers = signals.version, dict[str, Scorer]()
        self._in_use = signals.in_use()

    def __getitem__(self, placement: str) -> Scorer:
        if self._version != self._signals.version:
            self._version, self._scorers = self._signals.version, {}
        if placement not in self._scorers:
            ranker = self._rankers.get(placement) or self.blend(placement)
            self._scorers[placement] = Scorer(self._signals, placement, ranker)
        return self._scorers[placement]

    def of(self, placement: str) -> Scorer:
        """The one that scores a built-in placement's lists."""
        return self[PLACEMENTS[placement].ranker]

    def refresh(self) -> None:
        """A fixed blend includes a signal as soon as that signal has any data."""
        if (in_use := self._signals.in_use()) != self._in_use:
            self._in_use, self._scorers = in_use, {}

    def blend(self, placement: str) -> Ranker:
        used = [each for each in self._signals.in_use() if placement in each.blends]
        weights = {
            feature.name: signal.blends[placement].get(feature.name, 0)
            for signal in used
            for feature in signal.features
        }
        return Ranker.linear(weights, [name for each in used for name in each.user_features])

    def use(self, placement: str, ranker: Ranker | None) -> None:
        """With None it goes back to the fixed blend. A blend is stored only if it names rare
        signals, because a serving process's settings may not name them."""
        scorer = self._scorers[placement] = Scorer(
            self._signals, placement, ranker or self.blend(placement)
        )
        self._rankers[placement] = scorer.ranker
        if not ranker and not any(signal.rare for signal in scorer.signals):
            del self._rankers[placement]

    def state(self) -> State:
        parts = (ranker.state(_prefix(name)) for name, ranker in self._rankers.items())
        return {name: array for part in parts for name, array in part.items()}

    def load(self, state: Mapping[str, Array]) -> None:
        for placement in {name for signal in self._signals for name in signal.blends}:
            if _prefix(placement) + "linear" in state:
                self.use(placement, Ranker.load(state, _prefix(placement)))


def _prefix(placement: str) -> str:
    return "ranker." if placement == "for-you" else f"ranker:{placement}."
