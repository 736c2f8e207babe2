"""What a process counts as it works. A failure here never fails a batch or a request."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np
import structlog

from headrace.data.histories import Histories
from headrace.data.lists import SOURCES, TRENDING, Lists
from headrace.data.query import Query
from headrace.data.weights import are_likes
from headrace.engine import Engine
from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace.store.histories.snapshot import Snapshot
from headrace.store.samples import STAGES
from headrace.store.serving.live_engine import LiveEngine
from headrace.store.store import Store
from headrace_stream.monitoring.fleet import Clock, Fleet, RateLimit
from headrace_stream.monitoring.hit_rate import count_hits
from headrace_stream.monitoring.item_stats import ItemStats

NO_HISTORY, NO_LIKED_ITEM = "no_history", "no_liked_item"
UNKNOWN_ITEMS, DEGRADED = "unknown_items", "degraded"
CAUSES = NO_HISTORY, NO_LIKED_ITEM, UNKNOWN_ITEMS, DEGRADED

log = structlog.get_logger()

Arguments = ParamSpec("Arguments")
Owner = TypeVar("Owner", bound="Observer")

CLICKS_JUDGED_A_SECOND = 32
_ERRORS = ("monitoring_errors_total",)
_PLAIN = "unknown_item_events", "new_user_events", "live_clicks", "monitoring_errors"


def never_raises(
    method: Callable[Concatenate[Owner, Arguments], None],
) -> Callable[Concatenate[Owner, Arguments], None]:
    @wraps(method)
    def guarded(self: Owner, /, *given: Arguments.args, **named: Arguments.kwargs) -> None:
        try:
            method(self, *given, **named)
        except Exception as error:
            self.counts[_ERRORS] += 1
            if (count := self.counts[_ERRORS]).bit_count() == 1:  # At 1, 2, 4, 8 and so on.
                is_bug = not isinstance(error, HeadraceError)
                log.warning("Monitoring failed", reason=str(error), times=count, exc_info=is_bug)

    return guarded


class Observer:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self.settings, self.clock, self.fleet = settings, clock, Fleet(settings, clock)
        # Counters start at zero, or Prometheus would miss the first increase of each.
        names = [
            *((f"{name}_total",) for name in _PLAIN),
            *(("live_hits_total", source) for source in SOURCES),
            *(("lists_total", stage, source) for stage in STAGES for source in SOURCES),
            *(("fallback_lists_total", stage, cause) for stage in STAGES for cause in CAUSES),
        ]
        self.counts: Counter[tuple[str, ...]] = Counter(dict.fromkeys(names, 0))
        """By a counter's name and labels."""
        self.generation, self.store_lost = 0, False
        self.item_stats: ItemStats | None = None
        self.caught_up_at: float | None = None
        self._judging_limit = RateLimit(clock, CLICKS_JUDGED_A_SECOND, burst=128, least=32)

    @never_raises
    def caught_up(self, live: LiveEngine, now: int) -> None:
        self.caught_up_at, self.generation = self.clock(), live.generation or 0
        self.store_lost = live.store_lost
        self.item_stats = ItemStats.of(live.engine, now)

    @never_raises
    def arrived(
        self, store: Store, engine: Engine, snapshot: Snapshot, query: Query, now: int
    ) -> None:
        """A batch is stored, and is about to be learned. `query` is that of stored lists."""
        histories, counts = snapshot.histories, self.counts
        fresh = np.flatnonzero(histories.fresh)
        bounds = fresh.searchsorted(histories.offsets)
        rows = engine.items.rows(histories.item[fresh]).view(
            np.uint32
        )  # An unknown -1 is now huge.
        counts["unknown_item_events_total",] += int(np.count_nonzero(rows >= engine.fitted_items))
        older = histories.offsets - bounds  # An abridged history keeps some of its older rows.
        active, new = bounds[1:] > bounds[:-1], older[1:] == older[:-1]
        counts["new_user_events_total",] += int(np.count_nonzero(active & new))
        if some := self.fleet.click_limit.take(len(fresh)):
            liked = are_likes(histories, fresh[some], engine.settings)
            self.fleet.add_clicks(
                engine.items.product_keys(histories.item[fresh[some][liked]]).tolist()
            )
        returning = active > new
        if some := self._judging_limit.take(int(np.count_nonzero(returning))):
            firsts = fresh[bounds[:-1][returning][some]]
            hits = count_hits(store, engine, snapshot, firsts, query, now)
            counts["live_clicks_total",] += hits.clicks
            counts["live_hits_total", "personal"] += hits.personal
            counts["live_hits_total", "trending"] += hits.trending

    @never_raises
    def record_lists(
        self,
        stage: str,
        engine: Engine,
        lists: Lists,
        histories: Histories,
        users: Sequence[int],
        up: bool = True,
    ) -> None:
        """The lists at `users` were published or served. `up`: histories could be read."""
        sources, personal = lists.sources.tobytes(), len(users)
        if TRENDING in sources:
            cold = [user for user in users if sources[user] == TRENDING]
            personal -= len(cold)
            self.counts["lists_total", stage, "trending"] += len(cold)
            for cause, count in fallback_causes(engine, histories, cold, up).items():
                self.counts["fallback_lists_total", stage, cause] += count
        self.counts["lists_total", stage, "personal"] += personal
        self.fleet.add_lists(stage, engine.items, lists, users)


def fallback_causes(
    engine: Engine, histories: Histories, users: list[int], up: bool
) -> dict[str, int]:
    """How many of these users' fallback lists have each cause. `up`: histories could be read."""
    offsets = histories.offsets.tolist()
    known = [user for user in users if offsets[user] < offsets[user + 1]]
    counts = {NO_HISTORY if up else DEGRADED: len(users) - len(known)}
    if known:
        chosen = np.zeros(len(histories), np.bool_)
        chosen[known] = True
        events = np.flatnonzero(chosen.repeat(np.diff(histories.offsets)))
        liked = events[are_likes(histories, events, engine.settings)]
        unknown = liked[engine.items.rows(histories.item[liked]) < 0]
        counts[UNKNOWN_ITEMS] = len(set(histories.offsets.searchsorted(unknown, "right").tolist()))
        counts[NO_LIKED_ITEM] = len(known) - counts[UNKNOWN_ITEMS]
    return counts
