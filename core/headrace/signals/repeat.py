"""How active the user is, and whether they have met a candidate before."""

from typing import NamedTuple

from headrace.arrays import Ints
from headrace.data.candidates import Candidates
from headrace.data.histories import RECENT, SECOND
from headrace.data.profile import CART, PROFILED, PURCHASE
from headrace.kernels.jit import no_alloc
from headrace.kernels.linalg import rough_log2
from headrace.signals.shared.base import (
    Feature,
    Output,
    Signal,
    User,
    UserBatch,
    present_visit,
    put,
)


class RepeatInputs(NamedTuple):
    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        pass

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        profile, times, now = user.profile, user.profile.times, user.now
        for place, row in enumerate(rows):
            met = profile.flags[row] & PROFILED
            put(out, place, 0, 10 / (10 + profile.places[row]) if met else 0)
        if not user.n_liked:
            return
        visit_length, last_visit = present_visit(user)
        numbers = (
            2.0,
            float(min(user.stop - user.start, RECENT)),
            1 + max(now - times[0], 0) / (60 * SECOND),
            1 + min((times[0] - times[1]) / SECOND, 1e8) if user.n_liked > 1 else 1e8,
            1.0 + visit_length,
            min(now / SECOND - last_visit, 1e9),
            1.0 + profile.weights[0],
        )
        for feature, number in enumerate(numbers):
            out.user[feature] = rough_log2(number)
        last = user.stop - 1
        while user.events.weight[last] <= 0:
            last -= 1
        out.user[len(numbers)] = user.events.kind[last] == CART
        out.user[len(numbers) + 1] = user.events.kind[last] == PURCHASE


class Repeat(Signal):
    features = (Feature("liked_before"),)
    user_features = (
        "is_known",
        "events",
        "idle_seconds",
        "last_pause",
        "visit_length",
        "since_last_visit",
        "last_weight",
        "last_is_cart",
        "last_is_purchase",
    )
    blends = {"for-you": {}, "next-purchase": {}, "recently-viewed": {"liked_before": 1}}
    reason = "you have seen it before"

    def inputs(self, scratch: None, batch: UserBatch) -> RepeatInputs:
        return RepeatInputs()
