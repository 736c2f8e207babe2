"""A benchmark's events: a file that `headrace import` reads, or a simulated shop.

Field names come from headrace.toml and HEADRACE_* variables, as for any command.
"""

import time
from argparse import ArgumentTypeError
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from headrace.events.formats.files import read_events
from headrace.settings.loading import load_settings
from headrace.store.users.memory import MemoryHistories
from headrace_batch.evaluation.protocol import Log
from headrace_cli.demo.shop import simulate


def add_log(parser, name="log", **more):
    text = "a file that `headrace import` reads, or a number of events to simulate"
    parser.add_argument(name, type=log_file, metavar="LOG", help=text, **more)


def log_file(text):
    if Path(text).is_file():
        return Path(text).resolve()
    if not text.isdecimal() or int(text) < 100:
        raise ArgumentTypeError(f"{text} is neither a file nor a number of events from 100 up")
    events, path = int(text), Path(_scratch().name, f"shop-{text}.csv")
    simulate(events, events // 10, events // 50).write_csv(path)
    return path


@cache
def _scratch():
    return TemporaryDirectory()


def name_of(log):
    return log.name.partition(".")[0]


def catalog_of(log):
    """The file of the same name in `items/` beside the log, if there is one."""
    path = log.parent / "items" / log.name
    return path if path.exists() else None


def events_of(log):
    return read_events(log, load_settings()).in_time_order()


def histories_of(log):
    histories = MemoryHistories()
    histories.append(read_events(log, load_settings()).events, time.time_ns() // 1000)
    return Log(*histories.everything())


def frame_of(log):
    """User, item, timestamp in milliseconds, event and value, in time order."""
    events = events_of(log)
    names = pl.Series(list(events.names), dtype=pl.UInt64), list(events.names.values())
    return pl.DataFrame(
        {
            "user": pl.Series(events.users)[events.user],
            "item": pl.Series(events.item).replace_strict(*names),
            "timestamp": events.time // 1000,
            "event": pl.Series(events.kind).replace_strict(*names),
            "value": pl.Series(events.value, nan_to_null=True),
        }
    )


def cells_of(log, keep):
    """The first or last event of each user and item, with their `row` and `column` by id."""
    cells = frame_of(log).unique(["user", "item"], keep=keep, maintain_order=True)
    user, item = (pl.col(name).rank("dense").cast(pl.Int32) - 1 for name in ("user", "item"))
    return cells.with_columns(row=user, column=item)
