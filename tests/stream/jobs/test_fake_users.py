"""What an operator sees of fake users, and how a purge undoes them."""

import polars as pl
import pytest
import redis

from headrace.data.query import Query
from headrace.events.memory import to_events
from headrace.settings import Settings
from headrace.store.serving.answers import fresh_list, stored_list
from headrace.store.serving.loaded_engine import LoadedEngine
from headrace.store.store import Store
from headrace_batch.refit import refit
from headrace_cli.demo.shop import simulate
from headrace_stream.changes.erase import purge
from headrace_stream.monitoring.item_stats import SURGE_PEOPLE, ItemStats
from headrace_stream.worker.from_file import FileWorker

SHOP, END = "fitted-shop", 1_700_000_000
LOG = simulate(events=16_000, users=3_000, end=END)
RARE = LOG[:4000]["item"].value_counts().sort("count", "item")["item"][0]
DAYS = [END - days * 86_400 for days in (3, 2, 1)]
FAKES = [f"fake-{number}" for number in range(100)]


@pytest.fixture(scope="module")
def fitted(redis_url):
    """A client of Redis, in which the shop has been imported and fitted under `SHOP`."""
    settings = Settings(redis_url=redis_url, key_prefix=SHOP)
    with Store.open(settings) as store, redis.Redis.from_url(redis_url) as client:
        store.histories.load(to_events(LOG, settings))
        refit(store, settings)
        yield client


@pytest.fixture
def store(settings, fitted):
    """A copy of the shop."""
    copies = fitted.pipeline()
    for key in fitted.keys(f"{SHOP}:*"):
        copies.copy(key, key.replace(SHOP.encode(), settings.key_prefix.encode(), 1))
    copies.execute()
    with Store.open(settings) as opened:
        assert opened.generations.manifest().generations
        yield opened


def push(settings, item):
    """The fake users have a past, or they would count for little.

    Then a visitor with only a dislike comes, whose stored list is the trending one.
    """
    past = [
        {"user": user, "item": f"{user}-{day}", "timestamp": day} for user in FAKES for day in DAYS
    ]
    fakes = pl.DataFrame({"user": FAKES}).with_columns(item=pl.lit(item), timestamp=END + 1)
    visitor = [{"user": "visitor", "item": "other", "event": "dislike", "timestamp": END}]
    with FileWorker(settings) as worker:
        worker.send_all((to_events(each, settings), ()) for each in (past, fakes, visitor))


def items(answer):
    return [entry["item"] for entry in answer["items"]]


@pytest.mark.parametrize("item", ["junk", RARE])
@pytest.mark.parametrize("by", ["items", "users", "since"])
def test_purge_cleans_lists_with_no_refit(store, settings, item, by):
    def holding():
        running.catch_up(store)
        users = ["stranger", *LOG["user"].unique().sort()[:200]]
        lists = running.engine.recommend(
            store.histories.read(users).histories, Query(), END * 10**6
        )
        return [item in dict(lists.entries(user)) for user in range(len(users))]

    running = LoadedEngine.load(store, settings)
    before = sum(holding())
    push(settings, item)
    assert sum(holding()) > 100
    assert item in items(fresh_list(store, settings, "stranger", 10))
    assert item in items(stored_list(store, "visitor"))
    purge(store, settings, **{by: {"items": [item], "users": FAKES, "since": END * 10**6 + 1}[by]})
    assert not holding()[0] and sum(holding()) <= (0 if item == "junk" else before + 2)
    assert item != "junk" or item not in items(stored_list(store, "visitor"))


def test_purge_of_weightless_events_changes_no_count(store, settings):
    shown = [{"user": user, "item": RARE, "event": "impression"} for user in FAKES]
    store.histories.load(to_events(shown, settings))
    before = LoadedEngine.load(store, settings).engine.signals.counts.people.copy()
    assert purge(store, settings, types=["impression"]).events == len(FAKES)
    assert (LoadedEngine.load(store, settings).engine.signals.counts.people == before).all()


def test_surge_names_a_pushed_item_and_not_a_new_one(store, settings):
    def surge():
        return ItemStats.of(LoadedEngine.load(store, settings).engine, END * 10**6).surge()

    push(settings, "breaking-news")
    assert surge()[1] < SURGE_PEOPLE
    push(settings, RARE)
    assert surge()[0] == RARE and surge()[1] >= SURGE_PEOPLE
