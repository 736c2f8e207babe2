"""Every account's list in one file, as for an e-mail."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from headrace.arrays import name_key
from headrace.conditions.columns import value_of
from headrace.data.catalog import Attribute, attribute_values
from headrace.data.query import Query
from headrace.engine import Engine
from headrace.errors import HeadraceError
from headrace.events.cells.values import read_label
from headrace.kernels.threads import ahead
from headrace.models.saving import replacing
from headrace.outcomes.experiments import assign
from headrace.ranking.item_cap import ItemCap
from headrace.ranking.many_lists import as_frame
from headrace.settings.model import ModelSettings
from headrace.store.serving.loaded_engine import LoadedEngine
from headrace.store.store import Store

_ENTRIES_A_BATCH = 200_000
_MOST_USERS_A_BATCH = 10_000
_COLUMNS = "user", "rank", "item", "score", "placement"
_SINKS: dict[str, Callable[[pl.LazyFrame, Path], Any]] = {
    ".csv": pl.LazyFrame.sink_csv,
    ".jsonl": pl.LazyFrame.sink_ndjson,
    ".ndjson": pl.LazyFrame.sink_ndjson,
    ".parquet": pl.LazyFrame.sink_parquet,
}


class Written(NamedTuple):
    lists: int
    short: int
    empty: int
    """Accounts that have no row."""
    items: int
    commonest: str
    most: int
    """How many lists hold the commonest item."""
    escaped_ids: int


def write_lists(
    store: Store,
    settings: ModelSettings,
    query: Query,
    path: Path,
    fields: Sequence[str] | None = None,
    max_share: float | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Written:
    """A row for each entry, with the placement's own `fields` unless others are given.

    Beside the model, memory holds the users' ids and one batch of lists.
    """
    if (ending := path.suffix.lower()) not in _SINKS:
        raise HeadraceError(f"{path} names no format; end it in .csv, .jsonl or .parquet")
    if max_share is not None and not 0 < max_share <= 1:
        raise HeadraceError(f"the share is {max_share:g}; give one above 0 and up to 1, as 0.1")
    with replacing(path) as draft:
        loaded = LoadedEngine.load(store, settings)
        rules = query.resolved(loaded.placements).rules
        loaded.engine.check(query)
        loaded.engine.check_names(fields or ())
        if fields is None:
            fields = rules.fields
        if not (accounts := _accounts(store)):
            raise HeadraceError("the store has no users; check redis_url and key_prefix")

        parts, done = list[Path](), 0
        for users, frame in _batches(store, loaded, query, accounts, max_share):
            parts.append(draft.with_name(f"{len(parts)}.arrow"))
            frame.write_ipc(parts[-1], compression="lz4")
            progress(done := done + users, len(accounts))

        rows = pl.scan_ipc(parts, glob=False)
        counts = rows.group_by("item").len().sort("len", "item").collect(engine="streaming")
        details = _details(loaded.engine, counts["item"], ["title", *fields])
        table = rows.join(details.lazy(), "item", "left", maintain_order="left")
        if ending == ".csv":
            table = table.with_columns(_as_text(pl.col(pl.String)))
        _SINKS[ending](table, draft)

        rank, odd_id = pl.col("rank"), pl.any_horizontal(_needs_mark(pl.col("user", "item")))
        totals = rows.select(lists=rank == 1, full=rank == query.k, odd=odd_id).sum()
        lists, full, odd = totals.collect(engine="streaming").row(0)
        commonest, most = counts.row(-1) if lists else ("", 0)
        empty, escaped = len(accounts) - lists, odd * (ending == ".csv")
        return Written(lists, lists - full, empty, len(counts), commonest, most, escaped)


def _accounts(store: Store) -> list[str]:
    """In the order of their hashes, so that each batch is a fair sample for the cap."""
    users = set(chain.from_iterable(store.lists.users(listed=False)))
    return sorted(users.difference(store.aliases.everything()), key=name_key)


def _batches(
    store: Store, loaded: LoadedEngine, query: Query, accounts: list[str], max_share: float | None
) -> Iterator[tuple[int, pl.DataFrame]]:
    """How many users each has, and their rows."""
    engine, users_of = loaded.engine, defaultdict(list)
    for user in accounts:
        users_of[assign(query.placement, user, loaded.placements)].append(user)
    rank = ItemCap(engine.site, max_share, len(accounts)).rank if max_share else engine.rank
    size = min(_ENTRIES_A_BATCH / query.k, _MOST_USERS_A_BATCH)
    for assignment, users in users_of.items():
        own, placement = query.assigned(assignment, loaded.placements), assignment.served
        batches = int(np.ceil(len(users) / size))
        shares = [users[batch::batches] for batch in range(batches)]
        for snapshot in ahead(map(store.histories.read, shares)):
            lists = rank(engine.encode(snapshot.histories), own, snapshot.now)
            # Someone who was forgotten since the start gets no list.
            lists.lengths[np.diff(snapshot.histories.offsets) == 0] = 0
            frame = as_frame(snapshot.users, lists).with_columns(placement=pl.lit(placement))
            yield len(lists), frame


def _details(engine: Engine, items: pl.Series, fields: list[str]) -> pl.DataFrame:
    """A field that has the name of a fixed column is given as `item_NAME`."""
    listings = list(map(engine.listing, items))
    columns = {
        f"item_{name}" if name in _COLUMNS else name: _column([value_of(i, name) for i in listings])
        for name in fields
        if name != "item"
    }
    return pl.DataFrame({"item": items, **columns})


def _column(values: list[Any]) -> pl.Series:
    """Numbers or booleans if all are, and otherwise text, with a list's values parted by |."""
    kinds = {type(value) for value in values if value is not None}
    if kinds == {bool}:
        return pl.Series(values)
    if kinds == {float}:
        numbers = pl.Series(values)
        whole = numbers.cast(pl.Int64, strict=False)
        return whole if whole.equals(numbers) else numbers
    return pl.Series(
        [value if value is None else _text(value) for value in values], dtype=pl.String
    )


def _text(value: Attribute) -> str:
    parts = attribute_values(value)
    return "|".join(each if isinstance(each, str) else read_label(each) for each in parts)


def _needs_mark(text: pl.Expr) -> pl.Expr:
    """A negative number is harmless. Text that starts with ' gains another, so one can be cut."""
    return text.str.contains(r"^(\s*[=+\-@]|['\t\r])") & ~text.str.contains(r"^-[0-9]+(\.[0-9]+)?$")


def _as_text(text: pl.Expr) -> pl.Expr:
    """A spreadsheet takes a cell that starts with ' for text, and not for a formula."""
    return pl.when(_needs_mark(text)).then("'" + text).otherwise(text).name.keep()
