"""The simulated shop's traffic, without end, for a stack that is running."""

import random
import threading
import time
from collections.abc import Collection, Iterator
from typing import Any
from zlib import crc32

import polars as pl
import structlog

from headrace.client import Client
from headrace.errors import HeadraceError
from headrace.events.memory import to_events
from headrace.placements.definition import Boost, SitePlacement, Variant
from headrace.settings import Settings
from headrace.settings.services import split_keys
from headrace.store.store import Store
from headrace_batch.refit import refit
from headrace_cli.demo.shop import catalogue, in_sizes, item_id, simulate, variants

log = structlog.get_logger()

EVENTS_A_SECOND = 50
ROUND = 30_000
SECONDS_BETWEEN_CLICKS = 3
SHOWN = 10
NEAR_CHANCE, FAR_CHANCE = 0.06, 0.01
"""That the first entry is clicked, if it is from the shopper's aisle and if it is not."""
BUY_CHANCE = 0.15
LISTINGS = {listing.item: listing for listing in catalogue()}
LISTINGS |= {each.item: LISTINGS[each.group] for each in variants() if each.group}
PLACEMENTS = {
    "home-trending": SitePlacement("trending"),
    "home": SitePlacement(variants=(Variant("home-trending", 0.3),)),
    "product-page": SitePlacement("similar", boosts=(Boost("price >= 50", 1.5),)),
}

Event = dict[str, Any]


class Shoppers:
    """One simulated log, played round and round by the clock, so a restart carries on.

    Each shopper gives way to a new one once a round, each at a moment of their own. So new
    users arrive at a steady rate, and nobody runs out of items.
    """

    def __init__(self) -> None:
        step = pl.int_range(pl.len()).over(pl.col("user").rle_id())
        due = pl.int_range(pl.len()) + step * SECONDS_BETWEEN_CLICKS * EVENTS_A_SECOND
        self._rows = (
            in_sizes(simulate(ROUND, users=ROUND // 15)).sort(due % ROUND, "timestamp").to_dicts()
        )

    def between(self, start: int, stop: int) -> list[Event]:
        """The events from one Unix second until another."""
        events = []
        for place in range(start * EVENTS_A_SECOND, stop * EVENTS_A_SECOND):
            row = self._rows[place % ROUND]
            life = (place + crc32(row["user"].encode())) // ROUND
            when = place * 1000 // EVENTS_A_SECOND
            events.append(row | {"user": f"{row['user']}-{life:x}", "timestamp": when})
        return events


def client_of(url: str, settings: Settings) -> Client:
    """With the write key, and patient enough for a server that is still compiling."""
    return Client(url, *split_keys(settings.api_write_key)[:1], timeout=120)


def send_traffic(url: str, settings: Settings, stop: threading.Event) -> None:
    shoppers = Shoppers()
    with client_of(url, settings) as client:
        client.trending(track=False)  # A wrong address or key fails before any write.
        with Store.open(settings) as store:
            open_shop(store, settings, shoppers)
        open_placements(client)
        log.info("Sending the shop's traffic", events_a_second=EVENTS_A_SECOND)
        while not stop.wait(1 - time.time() % 1):
            now = round(time.time())
            try:
                defined, meant = client.placements().placements, shoppers.between(now - 1, now)
                client.send(event for each in meant for event in browse(client, each, defined))
            except HeadraceError as error:
                log.warning("A second of traffic was dropped", reason=str(error))


def open_shop(store: Store, settings: Settings, shoppers: Shoppers) -> None:
    """Gives an empty store the shop's catalogue, a past and a first generation."""
    (opened,) = store.catalog.get([item_id(0)])
    if opened and store.generations.manifest().generations:
        return
    if not opened and (store.catalog.size() or any(map(len, store.histories.events()))):
        raise HeadraceError(
            "the store holds data of your own, which made-up shoppers would spoil; "
            "send the traffic to an empty one"
        )
    store.catalog.write(catalogue() + variants())
    now = int(time.time())
    past = shoppers.between(now - ROUND // EVENTS_A_SECOND, now)
    store.histories.load(to_events(past, Settings()))
    log.info("Opened the shop", events=len(past), generation=refit(store, settings).number)


def open_placements(client: Client) -> None:
    """Only on a site that has none, so that a restart undoes nobody's edits."""
    if not client.placements().placements:
        for name, rules in PLACEMENTS.items():
            client.put_placement(name, rules)


def browse(client: Client, event: Event, defined: Collection[str]) -> Iterator[Event]:
    """What the shopper meant to do, and what the lists on the way tempt them to."""
    yield event
    user, item, when = event["user"], event["item"], event["timestamp"]
    if event["order"]:
        return
    name = "product-page" if event["event"] == "view" else "home"
    # The console's user may have deleted it.
    placement = name if name in defined else PLACEMENTS[name].base
    items = [] if name == "home" else [item]
    (shown,) = client.page([{"placement": placement, "k": SHOWN}], user, items).lists
    # An item from the shopper's present aisle tempts most, so a better list earns more.
    for place, entry in enumerate(shown.items, start=1):
        if not (listing := LISTINGS.get(entry.item)):
            continue
        appeal = NEAR_CHANCE if listing.categories == LISTINGS[item].categories else FAR_CHANCE
        if random.random() < appeal / place:
            click = {"user": user, "item": entry.item, "list": shown.list}
            yield click | {"event": "click", "timestamp": when + 1}
            if random.random() < BUY_CHANCE:
                order = {"order": f"{user}-{when}", "price": listing.attributes["price"]}
                yield click | order | {"event": "purchase", "timestamp": when + 2}
            return
