"""Events from a caller's own frames and mappings."""

import re
from collections.abc import Mapping
from secrets import randbits
from typing import Any
from warnings import warn

import numpy as np
import polars as pl

from headrace.errors import HeadraceError
from headrace.events.batch import Events, ParseResult
from headrace.events.columns import place_timeless
from headrace.events.fields import chosen_fields
from headrace.events.identity import OrderLines
from headrace.events.records import read_records
from headrace.events.survey import columns_used
from headrace.events.tables import Cells, Table, flat_columns, read_table
from headrace.settings.events import EventSettings


def to_events(events: Any, settings: EventSettings) -> Events:
    """Reads a polars or pandas frame, or mappings. One bad event refuses them all.

    Types with no item are left out. Events with no time or id are distinct from
    each other and from those of any other call.
    """
    if isinstance(events, pl.LazyFrame):
        events = events.collect()
    if isinstance(events, pl.DataFrame):
        batch, errors, *_ = _read_frame(flat_columns(events), settings)
    elif hasattr(events, "iloc") and hasattr(events, "columns"):
        table = {name: _from_pandas(column) for name, column in events.items()}
        if any("." in name and name not in table for name in chosen_fields(settings) if name):
            rows = zip(*table.values(), strict=True)
            return to_events([dict(zip(table, row, strict=True)) for row in rows], settings)
        batch, errors, *_ = _read_frame(table, settings)
    else:
        batch, errors, *_ = read_records(_mappings(events), settings)
    errors = {row: row_error for row, row_error in errors.items() if not row_error.skipped}
    if errors:
        others = f" ({len(errors) - 1:,} more are bad)" if len(errors) > 1 else ""
        raise HeadraceError(f"event {min(errors)}: {errors[min(errors)].reason}{others}")
    place_timeless(batch, np.arange(len(batch)), lambda: randbits(64))
    OrderLines().separate(batch)
    return batch.split()


def _read_frame(table: Table, settings: EventSettings) -> ParseResult:
    """An unread column only gives a warning, since an error would stop a stream of frames."""
    reading = read_table("the frame", table, settings)
    try:
        columns_used("the frame", table, settings)
    except HeadraceError as error:
        warn(re.sub(r"--(\w+)-column ", r"the setting \1_field=", str(error)), stacklevel=4)
    return reading


def _mappings(events: Any) -> list[Mapping[Any, Any]]:
    many = hasattr(events, "__iter__") and not isinstance(events, Mapping | str)
    records = list(events) if many else [events]
    for kind in set(map(type, records)):
        if not issubclass(kind, Mapping):
            raise HeadraceError(
                f"an event is a mapping such as {{'user': 'u1', 'item': 'i1'}}, not {kind.__name__}"
            )
    return records


def _from_pandas(column: Any) -> Cells:
    """Polars' own conversion needs pyarrow, and refuses columns of mixed types."""
    if column.dtype.kind == "M" and hasattr(column.dtype, "tz"):
        return pl.Series(column.to_numpy("datetime64[us]")).dt.replace_time_zone("UTC")
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufM":
        return pl.Series(column.to_numpy("datetime64[us]" if column.dtype.kind == "M" else None))
    cells: list[Any] = column.astype(object).where(column.notna(), None).tolist()
    return cells
