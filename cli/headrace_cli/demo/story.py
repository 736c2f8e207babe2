"""The events that the demo plays: a past to import, a present to stream, and one new visitor."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from headrace.arrays import Longs
from headrace.data.catalog import Listing
from headrace.errors import HeadraceError
from headrace.events.batch import InputRows
from headrace.events.export import json_records
from headrace.events.formats.files import read_events
from headrace.settings import Settings
from headrace_cli.demo.shop import catalogue, in_sizes, simulate, variants
from headrace_cli.file_notes import warn_of_refusals

PAST_SHARE = 0.9
CHUNK = 50_000
SHOP_CLICKS = ["Cedar tent", "Cedar sleeping bag", "Maple espresso machine", "Maple coffee grinder"]
SHOP_CART = ["Maple espresso machine"]


@dataclass(frozen=True)
class Story:
    past: Path
    present: Path | None
    """None if the log is too short to have one."""
    clicks: list[str]
    """What the new visitor clicks on."""
    end: int
    """The last event's time, in Unix microseconds."""
    listings: dict[str, Listing] = field(default_factory=dict)
    cart: tuple[str, ...] = ()
    regular: str | None = None
    """A user who buys the same items again and again."""

    def title(self, item: str) -> str:
        return self.listings[item].title if item in self.listings else item


def shop_story(folder: Path) -> Story:
    path = folder / "shop.parquet"
    log, listings = in_sizes(simulate(end=time.time() - 60)), catalogue() + variants()
    log.write_parquet(path)
    ids = {listing.title: listing.item for listing in listings}
    return replace(
        log_story(path, folder, Settings()),
        clicks=[ids[title] for title in SHOP_CLICKS],
        listings={listing.item: listing for listing in listings},
        cart=tuple(ids[title] for title in SHOP_CART),
        regular=_regular(log),
    )


def log_story(path: Path, folder: Path, settings: Settings) -> Story:
    """Cuts a log in two by time. The visitor repeats the clicks of one of its last users."""
    log = read_events(path, settings)
    warn_of_refusals(path, log.refused, log.refusals)
    if not len(log.rows):
        raise HeadraceError(f"{path} holds no event to show")
    order = np.argsort(log.rows.time, kind="stable")
    cut = math.ceil(len(order) * PAST_SHARE)
    latest = log.rows.take(order[-CHUNK:])
    return Story(
        past=_write(log.rows, order[:cut], folder / "past.jsonl"),
        present=_write(log.rows, order[cut:], folder / "present.jsonl")
        if cut < len(order)
        else None,
        clicks=_last_clicks(latest),
        end=int(latest.time[-1]),
    )


def _write(events: InputRows, rows: Longs, path: Path) -> Path:
    with path.open("wb") as file:
        for start in range(0, len(rows), CHUNK):
            file.write(b"\n".join(json_records(events.take(rows[start : start + CHUNK]))) + b"\n")
    return path


def _regular(log: pl.DataFrame) -> str:
    """Of those who have bought two items three times or more, the one who has bought fewest."""
    bought = log.filter(event="purchase").group_by("user", "item").len()
    users = bought.group_by("user").agg(habits=(pl.col("len") >= 3).sum(), items=pl.len())
    return str(users.filter(pl.col("habits") >= 2).sort("items", "user")["user"][0])


def _last_clicks(events: InputRows) -> list[str]:
    """The items of the latest user who has enough of them, else of the user who has most."""
    items: dict[int, list[str]] = defaultdict(list)
    for user, item in zip(events.user[::-1].tolist(), events.item[::-1].tolist(), strict=True):
        if events.names[item] not in items[user]:
            items[user].insert(0, events.names[item])
        if len(items[user]) == len(SHOP_CLICKS):
            break
    return max(items.values(), key=len)
