"""Stored lists that are made again with no event of their user's."""

import json
import time
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

from headrace import Listing
from headrace.errors import Outage
from headrace.events.memory import to_events
from headrace.outcomes.attribution import read_list_id
from headrace.placements.definition import Pin, SitePlacement, Variant
from headrace.store.lists import staleness, sweeps
from headrace.store.lists.documents import parse_list
from headrace.store.serving.answers import stored_list
from headrace.store.store import Store
from headrace_batch.refit import refit
from headrace_cli.servers import LocalRedis
from headrace_stream.changes.erase import purge
from headrace_stream.kafka.list_topic import open_list_topic
from headrace_stream.monitoring.monitor import Counters
from headrace_stream.worker import upkeep
from headrace_stream.worker.remake import Remaker
from headrace_stream.worker.step import Step

USERS = [f"u{n}" for n in range(24)]


class Shop:
    def __init__(self, store, settings, stack, topic=None):
        self.store, self.settings, self.counters = store, settings, Counters()
        step = Step(store, settings, self.counters, announce=topic and topic.announce)
        self.step = stack.enter_context(closing(step))
        self.remaker = Remaker(store, step.live, step.placement, topic)
        self.upkeep = upkeep.Upkeep(self.remaker, 1, self.counters)
        self.send([(user, f"tea-{(n + k) % 8}") for n, user in enumerate(USERS) for k in (0, 1)])

    def send(self, pairs, **fields):
        records = [{"user": user, "item": item, **fields} for user, item in pairs]
        self.step.run(to_events(records, self.settings))

    def sweep(self):
        """Has at least one whole sweep done, and gives how many lists it remade, by cause."""
        self.counters.remade, ends = Counter(), 0
        while ends < 2:
            self.upkeep.work()
            state = self.store.server.call(("GET", self.store.server.keys.buckets[0].sweep))
            ends += not json.loads(state)["cursor"]
        return +self.counters.remade

    def lists(self):
        return {user: parse_list(self.store.lists.read([user])[0]) for user in USERS}

    def holders(self, item):
        return [user for user, own in self.lists().items() if own and item in own.names()]

    def lifetime(self, user):
        return self.store.server.call(("TTL", self.store.server.keys.of(user).list + user))


@pytest.fixture
def open_shop(bare_site, monkeypatch):
    monkeypatch.setattr(sweeps, "SHORTEST_REST", 0)
    monkeypatch.setattr(sweeps, "REST_A_USER", 0)
    monkeypatch.setattr(sweeps, "KEYS_A_PAGE", 10**6)

    def opened(topic=False, **changes):
        site, stack = bare_site, bare_site.stack
        site.configure(kafka_list_topic=f"{site.topic}-lists" if topic else None, **changes)
        store = stack.enter_context(Store.open(site.settings))
        mirror = stack.enter_context(open_list_topic(store, site.settings, topic))
        return Shop(store, site.settings, stack, mirror)

    return opened


@pytest.fixture
def all_stale(monkeypatch):
    monkeypatch.setattr(staleness, "SHORTEST", 3600)
    monkeypatch.setattr(staleness.Staleness, "are_stale", lambda _, ages, __: np.isfinite(ages))


def test_hidden_and_expired_items_leave_and_no_list_lives_longer(open_shop):
    shop = open_shop()
    assert not shop.sweep()
    key = shop.store.server.keys.of("u0").list + "u0"
    shop.store.server.call(("EXPIRE", key, 1000))
    holders = {*shop.holders("tea-3"), *shop.holders("tea-4")}
    shop.store.catalog.write([Listing("tea-3", hidden=True), Listing("tea-4", expires=time.time())])
    assert shop.sweep() == {"withdrawn": len(holders)} and "u0" in holders
    assert shop.holders("tea-3") == shop.holders("tea-4") == [] != shop.holders("tea-5")
    assert 0 < shop.lifetime("u0") <= 1000


def stocked(item, stock):
    return Listing(item, attributes={"stock": stock, "brand": "own"})


@pytest.mark.parametrize("condition", ["stock > 0", "stock > 0 AND brand = item.brand"])
def test_an_item_leaves_the_lists_whose_filter_it_now_fails(open_shop, bare_site, condition):
    pins = Pin("tea-5", 1, always=True), Pin("tea-6", 2)
    home = SitePlacement(variants=(Variant("some", 0.5), Variant("for-you", 0.5)))
    some = SitePlacement(filter=condition, pins=pins)
    with bare_site.store() as store:
        store.catalog.write(stocked(f"tea-{n}", 1) for n in range(8))
        store.placements.replace(store.placements.read(), {"home": home, "some": some})
    shop = open_shop(list_placement="home")
    shop.sweep()
    filtered = {u for u in USERS if shop.step.placement.queries([u])[0].filters}
    before = {item: {*shop.holders(item)} for item in ("tea-3", "tea-5", "tea-6")}
    assert all(users & filtered and users - filtered for users in before.values())

    shop.store.catalog.write(stocked(item, 0) for item in before)
    assert shop.sweep()["withdrawn"] == len((before["tea-3"] | before["tea-6"]) & filtered)
    for item in "tea-3", "tea-6":
        assert {*shop.holders(item)} == before[item] - filtered
    assert {*shop.holders("tea-5")} == before["tea-5"] and not shop.sweep()["withdrawn"]

    shop.store.catalog.write([Listing("tea-5", hidden=True)])
    assert shop.sweep()["withdrawn"] and not shop.holders("tea-5")


def test_a_change_hurries_the_next_sweep_and_each_user_goes_to_one_process(open_shop, monkeypatch):
    shop = open_shop()
    monkeypatch.setattr(sweeps, "SHORTEST_REST", 600)
    monkeypatch.setattr(sweeps, "_URGENT_RESTS", 10**12)
    monkeypatch.setattr(sweeps, "KEYS_A_PAGE", 10)
    processes = [sweeps.Sweeps(shop.store.server) for _ in range(2)]

    def taken():
        pages = [[], []]
        while not all(each.pause() for each in processes):
            for own, each in zip(pages, processes, strict=True):
                if page := each.take():
                    own.append(page)
                    each.finish(page)
        return pages

    ours, theirs = taken()
    assert sorted(user for page in ours + theirs for user in page.users) == sorted(USERS)
    assert not any(page.is_urgent for page in ours + theirs) and taken() == [[], []]
    processes[0].hurry()
    assert sorted(u for page in taken()[0] if page.is_urgent for u in page.users) == sorted(USERS)


def test_a_busy_process_takes_short_pages_and_rests_in_an_urgent_sweep_too(
    open_shop, bare_site, monkeypatch
):
    # A page is a part of all keys, so other tests' keys would thin it.
    shop = open_shop(redis_url=bare_site.stack.enter_context(LocalRedis()).url)
    monkeypatch.setattr(sweeps, "KEYS_A_PAGE", 200)
    shop.store.histories.load(
        to_events([{"user": f"v{n}", "item": "tea-1"} for n in range(1000)], shop.settings)
    )
    sparing, pages = upkeep.Upkeep(shop.remaker, 1e-6, shop.counters), []
    monkeypatch.setattr(sparing, "_work_on", lambda page, _: pages.append(page))
    for seconds_of_events in 0, 0, 0.05, 0.05, 100, 100:
        if seconds_of_events:
            sparing.note_batch(time.monotonic() - seconds_of_events)
        sparing.work()
    assert all(page.is_urgent for page in pages)
    assert [len(page.users) < 50 for page in pages] == [False, False, True, True, True]


def test_an_item_that_purged_users_pushed_leaves_other_lists(open_shop):
    shop, bots = open_shop(list_size=3), [f"bot-{n}" for n in range(40)]
    shop.send([(bot, "junk") for bot in bots] + [("last", "junk")])
    shop.send([("visitor", "soap")], event="dislike")
    assert "junk" in str(stored_list(shop.store, "visitor"))
    purge(shop.store, shop.settings, users=bots)
    assert shop.sweep()["outdated"] and "junk" not in str(stored_list(shop.store, "visitor"))


@pytest.mark.usefixtures("brief_training")
def test_lists_follow_an_import_and_a_promotion_but_none_outlives_its_user(open_shop):
    shop = open_shop()
    store = shop.store
    store.histories.load(to_events([{"user": "new", "item": "tea-1"}], shop.settings))
    store.aliases.link("phone", "u1")
    store.histories.forget("u2")
    refit(store, shop.settings)
    while not shop.step.live.generation:
        shop.step.live.catch_up()
    assert shop.sweep() == {"missing": 3, "outdated": len(USERS) - 2}
    assert {stored_list(store, user)["generation"] for user in ("new", "phone", "u0")} == {1}
    assert stored_list(store, "u2") is None
    assert shop.lifetime("new") == pytest.approx(30 * 86_400, abs=600)
    assert store.lists.recently_active(["new", "u2"], store.seconds() + 29 * 86_400) == ["new"]
    assert store.lists.recently_active(["new", "phone"], store.seconds() + 31 * 86_400) == []


def test_a_remake_replaces_only_the_list_that_it_read(open_shop):
    shop = open_shop()
    found, now = shop.lists(), shop.store.seconds()
    shop.send([("u0", "soap")])
    shop.store.histories.forget("u1")
    shop.remaker.remake({"u2": found["u2"]}, now + 5)
    assert shop.remaker.remake(found, now + 1).stored.tolist() == [False] * 3 + [True] * 21


@pytest.mark.usefixtures("all_stale")
def test_lists_explore_and_only_a_changed_one_is_sent(open_shop, bare_site, monkeypatch):
    shop = open_shop(topic=True, list_size=4, explore_share=0.3)
    shop.store.catalog.write(Listing(f"new-{n}") for n in range(20))

    def sent():
        records = bare_site.records(shop.settings.kafka_list_topic)
        last = {record.key.decode(): parse_list(record.value).names() for record in records}
        assert last == {user: own.names() for user, own in shop.lists().items()}
        return len(records)

    shop.sweep()
    tried = [own.names()[at] for own in shop.lists().values() for at in own.explored]
    before = sent()
    assert tried and before > len(USERS)
    assert shop.sweep()["stale"] >= len(USERS) and sent() == before

    def fail(*_):
        raise Outage("Kafka is away")

    shop.store.catalog.write([Listing(tried[0], hidden=True)])
    with monkeypatch.context() as patch:  # As if the process died between Redis and Kafka.
        patch.setattr(shop.remaker.topic, "announce", fail)
        shop.sweep()
    monkeypatch.setattr(sweeps, "OVERDUE_SECONDS", 0)
    shop.sweep()
    assert not shop.holders(tried[0]) and sent() > before


def test_clicks_count_for_the_variant_and_lists_follow_their_placement(open_shop, bare_site):
    def place(**placements):
        with bare_site.store() as store:
            store.placements.replace(store.placements.read(), placements)

    place(home=SitePlacement(variants=(Variant("b", 0.5),)), b=SitePlacement(base="similar"))
    shop = open_shop(list_placement="home")
    lists = shop.lists()
    assert {own.source for own in lists.values()} == {"personal", "similar"}
    for user, own in lists.items():
        assert read_list_id(own.id).position(own.names()[0]) == 1
        shop.send([(user, own.names()[0])], list=own.id)
    report = shop.store.outcomes.report()
    rows = {(row.variant, row.given, row.lists): row.clicks for row in report.placements}
    assert rows.keys() == {("home", "stored", 0), ("b", "stored", 0)}
    assert sum(rows.values()) == len(USERS)
    assert [(each.running, each.warnings) for each in report.experiments] == [(True, [])]

    place(home=SitePlacement(base="similar"))
    shop.sweep()
    assert {own.source for own in shop.lists().values()} == {"similar"}
    assert not shop.store.outcomes.report().experiments[0].running


def test_lists_are_remade_sooner_for_recent_users_and_on_faster_sites():
    fast, slow, items = staleness.Staleness(), staleness.Staleness(), list("abcdefghij")
    for _ in range(500):
        fast.learn(600, items, items[2:])
        slow.learn(600, items, items)
    ages, absences = np.full(2, 400.0), np.array([400.0, 20 * 86_400])
    assert fast.are_stale(ages, absences).tolist() == [True, False]
    assert slow.explores(86_400) and fast.explores(3600) and not fast.explores(86_400)
    assert not slow.are_stale(ages, absences).any()


def test_a_running_worker_takes_a_hidden_item_out(site, monkeypatch):
    monkeypatch.setattr(upkeep, "WATCH_SECONDS", 0.05)
    site.click(site.crowd(20))
    with site.worker() as worker, site.store() as store:
        site.settle()
        item = site.items("visitor-0")[0]
        store.catalog.write([Listing(item, hidden=True)])
        site.until(lambda: site.scrape(worker)["headrace_lists_remade_total:withdrawn"])
        site.until(lambda: item not in site.items("visitor-0"))
        assert site.scrape(worker)["headrace_list_age_seconds_count"]


def test_stamps_that_are_a_year_ahead_change_no_list(open_shop):
    shop, seconds = open_shop(), time.time()
    store, day = shop.store, 86_400
    store.server.call(("HSET", store.server.keys.state, "stamp", int(seconds + 365 * day) * 10**6))
    embargoed = Listing("tea-3", available_from=seconds + day)
    store.catalog.write([embargoed, Listing("tea-4", expires=seconds + day)])
    shown = shop.lists()["u0"]
    shop.send([(user, shown.names()[-1]) for user in USERS], list=shown.id, time=seconds + day)
    assert shop.holders("tea-3") == [] != shop.holders("tea-4")
    assert all(own.time <= time.time() for own in shop.lists().values())
    assert sum(each.clicks for each in store.outcomes.report().placements) == len(USERS)

    refit(store, shop.settings, force=True)
    store.placements.replace(store.placements.read(), {"home": SitePlacement()})
    store.server.call(("DEL", store.server.keys.of("u0").list + "u0"))
    shop.sweep()
    time.sleep(1)  # Lists that were made in the second of a change count as older than it.
    shop.sweep()
    assert not shop.sweep() and shop.holders("tea-3") == []
    assert 0 < shop.lifetime("u0") <= shop.settings.list_ttl_days * day


def test_a_hidden_size_leaves_stored_lists_and_another_takes_its_place(open_shop):
    shop = open_shop()
    shop.store.catalog.write(Listing(f"hat-{size}", group="hat") for size in "SM")
    shop.send([(f"buyer-{n}", "hat-M") for n in range(30)], event="purchase")
    shop.send([(user, "tea-9") for user in USERS])
    assert shop.holders("hat-M") == USERS and not shop.holders("hat-S")
    shop.store.catalog.write([Listing("hat-M", group="hat", hidden=True)])
    shop.sweep()
    assert shop.holders("hat-S") == USERS and not shop.holders("hat-M")
