"""What a signal declares, and what its kernels are handed."""

from collections.abc import Mapping
from copy import copy
from typing import Any, ClassVar, NamedTuple, Self

from headrace.arrays import Array, Floats, Ints, Single
from headrace.data.catalog import Listing
from headrace.data.counts import ItemCounts
from headrace.data.histories import SECOND, VISIT_GAP
from headrace.data.profile import EncodedHistories, Profile
from headrace.data.updates import Purged, RatingUpdates, UpdateColumns
from headrace.kernels.jit import inline
from headrace.kernels.linalg import rough_logs
from headrace.kernels.simd import LANES, Pointer, broadcast, load, maximum, pointer, store
from headrace.settings.model import ModelSettings
from headrace.signals.shared.fitting import Fitter, TrainingData
from headrace.signals.shared.tables import State, Tables


class Feature(NamedTuple):
    name: str
    """A ranker's weights are stored under it."""
    silent: float | None = 0
    """Its value when the signal has nothing to say. With None it is part of every score's base."""
    part: str = ""
    """The part of an explanation that it counts towards, if not its signal's."""
    fixed: bool = False
    """Whether it always has its weight in the blend, because past events cannot teach one."""


class UserBatch(NamedTuple):
    """The users that one call of the ranking kernel takes."""

    events: EncodedHistories
    now: int
    placement: str
    """The one whose ranker it is."""
    k: int
    window: float | None
    counts: ItemCounts
    retrieves: bool
    """False if the candidates are given."""
    weights: Mapping[str, float]
    """The ranker's linear weight for each feature."""
    profile: Profile
    """Working memory, which a signal may overwrite."""
    passed: Ints | None = None
    """Every row that the filters let through, ascending, if there are any."""


class Signal:
    """A subclass overrides only what it has a use for.

    `inputs` returns a named tuple whose class has two kernels, and the ranking kernel calls both
    for each user:

        retrieve(self, user, candidates, wanted)   # prepares; adds candidates if they are wanted
        write(self, user, rows, out)               # writes the features of those rows
    """

    features: tuple[Feature, ...] = ()
    user_features: tuple[str, ...] = ()
    blends: Mapping[str, Mapping[str, float]] = {}
    """The placements that use the signal, and its features' weights until they have a ranker."""
    describes_only: ClassVar[tuple[str, ...]] = ()
    """The placements that take its features but its candidates only for a list that is short."""
    quota: ClassVar[int] = 0
    """The most candidates that it adds."""
    personal: ClassVar[bool] = True
    """Whether its part of a score depends on the user's own items."""
    reason: ClassVar[str] = ""
    """The words that explain that part. `{}` stands for the user's item that did most for it."""
    fits: ClassVar[int | None] = None
    """How often a refit fits it while it collects examples, if not for every window of them."""
    counted: ClassVar[bool] = False
    """Whether its tables only count events, so that a rollback keeps today's."""
    rare: ClassVar[bool] = False
    """Whether few sites use it. The kernel is compiled once with all such signals, once without."""
    tables: Tables[Any] | None = None
    """The arrays that it learns. The class declares them, and each engine gets its own."""

    def __init__(self, name: str, settings: ModelSettings, enabled: bool) -> None:
        self.name, self.settings, self.enabled = name, settings, enabled
        self.tables = self.tables and self.tables.copy()
        self.set_up()

    def set_up(self) -> None:
        """Makes whatever else a new signal keeps."""

    @property
    def in_use(self) -> bool:
        """Whether a new ranker gets its features."""
        return self.enabled

    def scratch(self, capacity: int) -> Any:
        """One thread's working memory, for an engine with room for so many items."""

    def inputs(self, scratch: Any, batch: UserBatch) -> Any:
        raise NotImplementedError

    def learn(self, updates: UpdateColumns, clock: float) -> None:
        """`clock` is that of the counts, before the first update."""

    def learn_ratings(self, updates: RatingUpdates) -> None: ...

    def unlearn(self, purged: Purged, kept: Floats) -> None:
        """After a purge. `kept` is the share left of each item's count at each time scale."""

    def reason_for(self, features: Mapping[str, float]) -> str:
        """As `reason`, for a candidate with these features."""
        return self.reason

    def fitter(self, data: TrainingData) -> Fitter | None:
        return None

    def use_listings(self, changes: Mapping[int, Listing | None]) -> None:
        """Takes each row's new listing, or None for one that has left the catalogue."""

    def fork(self) -> Self:
        """A copy that learns apart from this one. It shares all that events do not change."""
        other = copy(self)
        other.tables = self.tables and self.tables.copy()
        return other

    def grow(self, capacity: int) -> None:
        if self.tables:
            self.tables.grow(capacity)

    def state(self, items: int) -> State:
        return self.tables.state(items) if self.tables else {}

    def load(self, state: Mapping[str, Array], items: int) -> None:
        if self.tables:
            self.tables.load(state, items)


class User(NamedTuple):
    """The user whose list is being made."""

    place: int
    """In the batch."""
    events: EncodedHistories
    start: int
    stop: int
    """Their rows of `events`."""
    profile: Profile
    n_liked: int
    """How many of the profile's rows are filled."""
    now: int
    counts: ItemCounts


class Output(NamedTuple):
    """Where one signal's features go. Candidates lie in tiles of `LANES`, feature by feature."""

    items: Pointer
    stride: int
    user: Pointer


@inline
def tile_of(out: Output, place: int) -> Pointer:
    """The tile that holds a candidate: its feature f is at `f * LANES + place % LANES`."""
    return pointer(out.items, (place >> 4) * out.stride)


@inline
def put(out: Output, place: int, feature: int, value: Single) -> None:
    tile_of(out, place)[feature * LANES + (place & LANES - 1)] = value


@inline
def take_log(tile: Pointer, feature: int, floor: float) -> None:
    """Makes a feature of a whole tile log2(floor + itself), with anything below 0 taken as 0."""
    values = maximum(load(tile, feature * LANES), broadcast(0)) + broadcast(floor)
    store(tile, feature * LANES, rough_logs(values))


@inline
def present_visit(user: User) -> tuple[int, float]:
    """How many liked items it has, and when the visit before it ended, in seconds."""
    times, length = user.profile.times, 0
    while length < user.n_liked:
        if (times[length - 1] if length else user.now) - times[length] > VISIT_GAP:
            return length, times[length] / SECOND
        length += 1
    return length, -1e30 if length else 1e30
