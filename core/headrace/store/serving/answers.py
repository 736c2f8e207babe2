"""One user's list, in the form that Redis stores, or their predicted ratings."""

from collections.abc import Sequence
from typing import Any

import msgspec

from headrace.answers import Prediction, Predictions
from headrace.data.lists import TRENDING
from headrace.data.query import Query
from headrace.outcomes.attribution import source_name
from headrace.settings.model import ModelSettings
from headrace.store.store import Store


def fresh_list(
    store: Store, settings: ModelSettings, user: str, k: int, **options: Any
) -> dict[str, Any]:
    """Loads the engine and ranks now. `options` are more fields of the `Query`. Writes nothing."""
    # Imported here: they bring in numba, which `stored_list` need not wait for.
    from headrace.ranking.many_lists import query_for
    from headrace.store.lists.encode import ListEncoder
    from headrace.store.serving.loaded_engine import LoadedEngine

    loaded = LoadedEngine.load(store, settings)
    snapshot, query = store.histories.read([user]), Query(k, **options)
    loaded.engine.check(query)
    query = query_for(query, user, loaded.placements)
    lists = loaded.engine.recommend(snapshot.histories, query, snapshot.now)
    (payload,) = ListEncoder().encode(
        lists, snapshot.revisions, loaded.generation, loaded.manifest.promotion
    )
    source = source_name(query.placement, query.seen, lists.sources[0] == TRENDING)
    return msgspec.json.decode(payload, type=dict) | {"source": source}


def fresh_ratings(
    store: Store, settings: ModelSettings, user: str, items: Sequence[str]
) -> Predictions:
    """Loads the engine and predicts now. Writes nothing."""
    from headrace.store.serving.loaded_engine import LoadedEngine

    loaded = LoadedEngine.load(store, settings)
    ratings = loaded.engine.predict(store.histories.read([user]).histories, 0, items)
    return Predictions(list(map(Prediction, items, ratings)), loaded.generation)


def stored_list(store: Store, user: str) -> dict[str, Any] | None:
    """The list as a worker last published it."""
    (payload,) = store.lists.read([user])
    return msgspec.json.decode(payload, type=dict) if payload else None
