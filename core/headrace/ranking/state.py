"""An engine as plain arrays, and back."""

from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.arrays import Array
from headrace.data.counts import BORN_CLOCK, ENOUGH_PEOPLE, HALF_LIVES, SLOWEST, empty_trend
from headrace.data.items import pack_names, unpack_names
from headrace.errors import HeadraceError
from headrace.kernels.simd import LANES
from headrace.models.ann import Index
from headrace.models.content import BUCKETS
from headrace.models.item_scores import ItemScores
from headrace.models.ratings.items import RatedItems
from headrace.ranking.ranker import fixed_blend
from headrace.signals.covisitation import empty_covisits
from headrace.signals.extras import RATING, Extras, Signal
from headrace.signals.factors import arrange, searching
from headrace.signals.live import empty_live

if TYPE_CHECKING:
    from headrace.engine import Engine

_OTHER_VERSION = "the model was made by another version of Headrace; run a refit"


def state_of(engine: "Engine") -> dict[str, Array]:
    shapes, index = _flatten(empty_live(len(engine.items))), engine.index
    live = {name: array[: len(shapes[name])] for name, array in _flatten(engine.live).items()}
    return {
        "keys": engine.items.keys,
        "names": pack_names(engine.names),
        "factors": engine.taste.factors,
        "diagonal": engine.taste.diagonal,
        "content_map": engine.content_map,
        "searched": np.array([len(engine.taste.by_norm)]),
        "index": index.to_bytes() if index else np.zeros(0, np.uint8),
        "index_recall": np.array([index.recall] if index else []),
        "fold_in.boosts": engine.boosts,
        **_flatten(engine.ranker, "ranker."),
        **live,
        **_extras_state(engine.extras, len(engine.items)),
    }


def load_state(engine: "Engine", state: dict[str, Array]) -> None:
    """Into a new engine. Kernels check no bounds, so every shape is checked here."""
    state, extras = _with_people(state), _load_extras(state)
    if state.keys() != state_of(engine).keys() | _extras_state(extras, 0).keys():
        raise HeadraceError(_OTHER_VERSION)
    if state["factors"].shape[1:] != state["diagonal"].shape:
        raise HeadraceError("the model's factors have the wrong shape; run a refit")
    for name, array in state.items():
        if not np.isfinite(array).all():
            raise HeadraceError(f"the model's {name} holds NaN or infinity; run a refit")
    engine.items.extend(state["keys"], unpack_names(state["names"]))
    engine.make_room()
    engine.use_extras(extras)
    engine.ranker = fixed_blend(extras=len(extras.names))
    taste = arrange(state["factors"], state["diagonal"])
    engine.taste, rank = searching(taste, int(state["searched"][0])), len(taste.diagonal)
    if len(state["content_map"]):
        engine.content_map = np.zeros((BUCKETS, rank), np.float32)
    if len(state["index"]):
        engine.index = Index.from_bytes(state["index"], float(state["index_recall"][0]), rank)
    for name, own in state_of(engine).items():
        if own.shape != state[name].shape or engine.fitted_items > len(engine.items):
            raise HeadraceError(f"the model's {name} has the wrong shape; run a refit")
        if "." in name or name == "content_map":
            own[:] = state[name]


def _with_people(state: dict[str, Array]) -> dict[str, Array]:
    """Format 1 counted events. Every item that had one is taken to have had people enough."""
    if "trend.people" in state:
        return state
    trend = empty_trend(len(levels := state["trend.items"]))
    trend.items[:], trend.clock[:] = levels, state["trend.clock"]
    counts = np.exp2(levels[:, SLOWEST] - trend.clock[0] / HALF_LIVES[SLOWEST])
    trend.people[:] = (levels[:, BORN_CLOCK] > 0) * np.ceil(counts).clip(ENOUGH_PEOPLE)
    trend.followers[0] = (np.ceil(counts) - ENOUGH_PEOPLE + 1).clip(0).sum()
    return _flatten(trend, "trend.") | state


def keep_counts(engine: "Engine", other: "Engine") -> None:
    """`engine` takes over `other`'s trend and co-visitation, and keeps its vectors and ranker."""
    keys = other.items.keys
    engine.items.add(keys, dict(zip(keys.tolist(), other.names, strict=True)))
    engine.make_room()
    rows, room = engine.items.rows(keys), len(engine.live.trend.items)
    trend, covisits = empty_trend(room), empty_covisits(room)
    theirs, count = other.live, len(rows)
    if count:
        trend.items[rows] = theirs.trend.items[:count]
        trend.people[rows] = theirs.trend.people[:count]
        trend.pending[rows] = theirs.trend.pending[:count]
        trend.followers[:] = theirs.trend.followers
        trend.leaders[:] = rows[theirs.trend.leaders]
        trend.leader_counts[:], trend.clock[:] = theirs.trend.leader_counts, theirs.trend.clock
        covisits.partners[rows] = rows[theirs.covisits.partners[:count]]
        covisits.counts[rows] = theirs.covisits.counts[:count]
        covisits.rows[rows] = theirs.covisits.rows[:count]
    engine.live = engine.live._replace(trend=trend, covisits=covisits)


def _extras_state(extras: Extras, items: int) -> dict[str, Array]:
    """Nothing, where none are in use."""
    if not extras.models:
        return {}
    arrays = {"extras": pack_names(list(extras.names))}
    for name, model in extras.models.items():
        if name == RATING and isinstance(model, RatedItems):
            model = model._replace(vectors=model.vectors[:items], counts=model.counts[:items])
        arrays |= _flatten(model, f"extras:{name}:")
    return arrays


def _load_extras(state: dict[str, Array]) -> Extras:
    parts: dict[str, dict[str, Array]] = {}
    for key, array in state.items():
        if key.startswith("extras:"):
            _, name, part = key.split(":")
            parts.setdefault(name, {})[part] = array
    names = tuple(unpack_names(state["extras"])) if "extras" in state else ()
    if not parts.keys() >= set(names):
        raise HeadraceError(_OTHER_VERSION)
    return Extras(names, {name: _signal(name, own) for name, own in parts.items()})


def _signal(name: str, parts: dict[str, Array]) -> Signal:
    model: Signal
    if parts.keys() == set(RatedItems._fields):
        model = RatedItems(**parts)
        items, width = model.vectors.shape
        sound = len(model.counts) == items and model.implied.shape[1] == width
        sound &= (width % LANES, len(model.scale), len(model.ridges)) == (0, 4, 3)
    elif parts.keys() == set(ItemScores._fields):
        model, items = ItemScores(**parts), len(parts["bias"])
        sound = all(len(part) == items for part in model)
        sound &= model.targets.shape[1] == model.history.shape[1] + model.last.shape[1]
        sound &= model.partners.shape == model.weights.shape
        sound &= bool(((model.partners >= 0) & (model.partners < items)).all())
    else:
        raise HeadraceError(_OTHER_VERSION)
    if not sound:
        raise HeadraceError(f"the model's {name} signal has the wrong shape; run a refit")
    return model


def _flatten(group: Any, prefix: str = "") -> dict[str, Array]:
    """The arrays of nested named tuples, by dotted name."""
    arrays: dict[str, Array] = {}
    for name, part in group._asdict().items():
        is_array = isinstance(part, np.ndarray)
        arrays |= {prefix + name: part} if is_array else _flatten(part, f"{prefix}{name}.")
    return arrays
