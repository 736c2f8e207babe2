"""How old a candidate is, and how its age and popularity differ from those of the user's items."""

from typing import NamedTuple

from headrace.arrays import Ints
from headrace.data.candidates import Candidates
from headrace.data.counts import (
    FAINTEST,
    FEW_PEOPLE,
    FIRST_CLOCK,
    FIRST_TIME,
    HALF_LIVES,
    LAST_TIME,
    SLOWEST,
    log_count,
)
from headrace.data.histories import SECOND
from headrace.kernels.jit import inline, no_alloc
from headrace.kernels.linalg import rough_log2, unsigned
from headrace.kernels.simd import LANES, broadcast, load, maximum, store
from headrace.signals.shared.base import (
    Feature,
    Output,
    Signal,
    User,
    UserBatch,
    present_visit,
    put,
    take_log,
    tile_of,
)

FEATURES = (
    "age_in_events",
    "age_in_seconds",
    "idle_seconds",
    "new_since_last_visit",
    "popularity_unlike_user",
    "age_unlike_user",
    "few_people",
    "idle_events",
)
IN_EVENTS, IN_SECONDS, IDLE_SECONDS, NEW, POPULARITY_UNLIKE, AGE_UNLIKE, PEOPLE, IDLE = range(
    len(FEATURES)
)
_DEPTH, _DECAY = 20, 0.85


@inline
def _usual(user: User) -> tuple[float, float]:
    """The mean log popularity of the user's newest items, and their log age when they were met."""
    popularity = age = 0.0
    share, shares = 1.0, 1e-30
    for place, row in enumerate(user.profile.rows[: min(user.n_liked, _DEPTH)]):
        met_after = user.profile.times[place] / SECOND - user.counts.items[row, FIRST_TIME]
        popularity += share * max(log_count(user.counts, row, SLOWEST), FAINTEST)
        age += share * rough_log2(max(met_after, 0) + 60)
        shares += share
        share *= _DECAY
    return popularity / shares, age / shares


class AgeInputs(NamedTuple):
    in_seconds: bool
    """Only the rankers of format 1 read idleness in seconds. A rush of traffic makes every item
    look hot by that measure, so for the others it is 0."""

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        pass

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        counts, items, seconds = user.counts, user.counts.items, user.now / SECOND
        _, last_visit = present_visit(user)
        for place, signed in enumerate(rows):
            row = unsigned(signed)
            clock = items[row, FIRST_CLOCK]
            first, last = items[row, FIRST_TIME], items[row, LAST_TIME]
            popularity = max(log_count(counts, row, SLOWEST), FAINTEST)
            if clock == 0:
                # The ranker never saw an item with no events, so it is shown an old, unused one.
                first, last, popularity = items[0, FIRST_TIME], items[0, FIRST_TIME], FAINTEST
            put(out, place, PEOPLE, min(max(counts.people[row], 1), FEW_PEOPLE))
            age = counts.clock[0] - clock
            put(out, place, IN_EVENTS, age)
            put(out, place, IN_SECONDS, seconds - first)
            # The fastest count has been halving since the item's last person.
            put(out, place, IDLE, min(-HALF_LIVES[0] * log_count(counts, row, 0), age))
            put(out, place, IDLE_SECONDS, (seconds - last) * self.in_seconds)
            put(out, place, NEW, first > last_visit)
            put(out, place, POPULARITY_UNLIKE, popularity)

        out.user[0], out.user[1] = usual = _usual(user)
        for place in range(0, len(rows), LANES):
            tile = tile_of(out, place)
            for feature, floor in (IN_EVENTS, 10.0), (IN_SECONDS, 60.0), (IDLE, 30.0):
                take_log(tile, feature, floor)
            if self.in_seconds:
                take_log(tile, IDLE_SECONDS, 10.0)
            for which, own in enumerate((POPULARITY_UNLIKE, IN_SECONDS)):
                apart = load(tile, own * LANES) - broadcast(usual[which])
                apart = maximum(apart, broadcast(0) - apart) * broadcast(user.n_liked > 0)
                store(tile, (POPULARITY_UNLIKE + which) * LANES, apart)


class Age(Signal):
    features = tuple(Feature(name, None) for name in FEATURES)
    user_features = ("popularity", "item_age")
    blends = {"for-you": {}, "next-purchase": {}}

    def inputs(self, scratch: None, batch: UserBatch) -> AgeInputs:
        return AgeInputs(bool(batch.weights.get("idle_seconds")))
