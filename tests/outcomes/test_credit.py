"""The figures are what the stored events give, whatever has happened to the store."""

import random
import time
from contextlib import suppress

import pytest
import redis
from tests.outcomes.test_counts import (
    USERS,
    click,
    deliver,
    enrol,
    groups,
    origin,
    purchase,
    serve,
    split,
    start,
)

from headrace.arrays import name_key
from headrace.data.catalog import Listing
from headrace.events.memory import to_events
from headrace.outcomes.attribution import list_id
from headrace.settings import Settings
from headrace.store.backup import back_up
from headrace.store.histories.suppression import EventFilter
from headrace.store.lists import outcomes
from headrace.store.redis.session import Session
from headrace.store.restore import restore
from headrace.store.store import Store
from headrace.store.users.purge import expire, purge_events

DAY = 86_400


@pytest.fixture
def store(settings):
    with Store.open(settings) as store:
        yield store


def refund(item="a", **more):
    return click(None, item, event="refund", **more)


def ago(days):
    return {"timestamp": time.time() - days * DAY}


def home(store):
    (row,) = store.outcomes.report(400).placements
    return row


def purge(store, item):
    list(purge_events(store.server, Settings(), EventFilter(items=(name_key(item),))))


def restored(store, settings, path):
    other = settings.model_copy(update={"key_prefix": settings.key_prefix + "-restored"})
    restore(other, path)
    return Store.open(other)


def test_a_refund_takes_back_its_share_of_a_purchase(store):
    deliver(store, purchase(serve(store), price=100, value=2))
    deliver(store, refund(value=1))
    assert (home(store).purchases, home(store).revenue, home(store).refunded) == (1, 100, 100)
    deliver(store, refund())
    assert (home(store).purchases, home(store).revenue, home(store).refunded) == (0, 0, 200)


def test_a_purchase_goes_to_the_last_click_on_its_product_unless_it_names_a_list(store):
    store.catalog.write([Listing("a", group="shirt"), Listing("a-large", group="shirt")])
    first, last, named = (serve(store, name=name) for name in ("first", "last", "named"))
    deliver(store, click(first, **ago(3)), click(last, **ago(2)), click(first, "b", **ago(8)))
    deliver(store, purchase(None, "a-large", price=1), purchase(None, "b", price=10))
    deliver(store, purchase(named, price=100), purchase(None, user="bo", price=1000))

    def earned():
        return {row.placement: row.revenue for row in store.outcomes.report().placements}

    assert earned() == {"first": 0, "last": 1, "named": 100}
    store.aliases.link("bo", "ann")
    assert earned() == {"first": 0, "last": 1001, "named": 100}


def test_currencies_are_added_only_at_the_sites_rates(store, settings):
    served = serve(store)
    euros = [purchase(served, item, price=100, currency="EUR") for item in "ab"]
    deliver(store, *euros, purchase(served, "c", price=1500, currency="JPY"))
    assert (store.outcomes.report().currency, home(store).revenue) == ("EUR", 200)
    assert home(store).revenue_by_currency == {"EUR": 200, "JPY": 1500}
    rates = {"currency": "EUR", "currency_rates": {"JPY": 0.006}}
    with Store.open(settings.model_copy(update=rates)) as converting:
        assert home(converting).revenue == 209
    with pytest.raises(ValueError, match="currency_rates needs `currency`"):
        Settings(currency_rates={"JPY": 0.006})


def test_one_absurd_order_decides_nothing_is_shown_and_can_be_purged(store):
    ids, (control, variant) = enrol(store, USERS), groups(store, USERS)
    deliver(store, *(purchase(ids[u], user=u, price=10) for u in control[:200] + variant[:572]))
    before = store.outcomes.report()
    deliver(store, purchase(ids[control[-1]], "b", user=control[-1], price=4006381333931))
    report = store.outcomes.report()
    (found,) = report.experiments
    assert (found.groups[1].verdict, found.revenue_cap) == ("better", 50)
    assert found.groups[1].revenue.lift.estimate == pytest.approx(1.8, abs=0.02)
    assert found.groups[0].capped_users == 1 and found.groups[0].capped_revenue > 1e9
    assert [(row.revenue, row.set_apart) for row in report.placements] == [(2000, 1), (5720, 0)]
    purge(store, "b")
    assert figures(store.outcomes.report()) == figures(before)


def test_a_small_group_whose_users_all_buy_has_bought_100_percent(store):
    control, variant = groups(store, USERS, split(new=0.1))
    enrol(store, control[:18] + variant[:3], split(new=0.1))
    deliver(store, *(purchase(None, user=user, price=5) for user in variant[:3]))
    found = store.outcomes.report().experiments[0].groups
    assert [(each.users, each.conversion.per_user) for each in found] == [(18, 0), (3, 1)]


def test_a_users_click_on_an_entry_counts_once(store):
    items = [f"item-{number}" for number in range(20)]
    served = serve(store, items)
    for beacon in range(50):
        deliver(store, *(click(served, item, id=f"{beacon}-{item}") for item in items))
    assert home(store).clicks_by_position == [1] * 20


def test_after_a_restore_the_events_of_lost_lists_are_marked_and_not_in_the_rates(
    store, settings, tmp_path
):
    deliver(store, purchase(serve(store), price=1))
    back_up(store, tmp_path / "backup")
    later = [purchase(serve(store), user=user, price=1) for user in USERS[:9]]
    with restored(store, settings, tmp_path / "backup") as other:
        deliver(other, *later)
        row = home(other)
        assert (row.lists, row.purchases, row.in_gap, row.purchases_per_list) == (1, 10, 9, 1)
        assert len(other.outcomes.report().gaps) == 1


def test_earnings_outlast_retention_a_backup_and_a_new_price(store, settings, tmp_path):
    served = serve(store)
    store.catalog.write([Listing("b", attributes={"price": 5})])
    old = purchase(served, price=100, **ago(40))
    deliver(store, old, old | {"user": "bo"}, purchase(served, "b"))
    assert expire(store.server, 30, store.outcomes.close) == 2
    back_up(store, tmp_path / "backup")
    store.catalog.write([Listing("b", attributes={"price": 6})])
    deliver(store, purchase(served, "b"))
    assert home(store).revenue == 211 and store.outcomes.report().recountable_from
    with restored(store, settings, tmp_path / "backup") as other:
        assert home(other).revenue == 205


def test_a_forgotten_user_leaves_no_credit_and_no_id(store, redis_url):
    deliver(store, purchase(serve(store), price=9))
    assert home(store).purchases == 1
    store.aliases.link("visitor", "ann")
    store.histories.forget("ann")
    with redis.Redis.from_url(redis_url) as client:
        assert not client.keys(store.server.keys.buckets[0].credits + "*")
    assert home(store).purchases == 0


def test_a_long_history_is_counted_whole(store):
    served = serve(store)
    deliver(store, click(served, **ago(1)))
    for batch in range(3):
        deliver(store, *(click(None, "b", id=f"{batch}-{n}") for n in range(3000)))
    deliver(store, purchase(None, price=7))
    assert (home(store).clicks, home(store).revenue) == (1, 7)


def test_an_earlier_versions_counts_are_kept_marked_and_not_counted_again(store):
    served, keys = serve(store), store.server.keys
    store.histories.append(to_events([purchase(served, price=5)], Settings()))
    row = "source:personal:1"
    store.server.call(("HSET", keys.outcomes, f"{row}:purchases", 1, f"{row}:thousandths", 5000))
    started = '{"experiment":{"placement":"home","arms":%s},"time":1700000000}'
    arms = '[{"placement":"home","share":0.5},{"placement":"new","share":0.5}]'
    number = start(store).running["home"].__replace__(from_release=True).number
    sums = ("1:revenue:events", 1, "1:revenue:total", 5, "1:revenue:squares", 25)
    store.server.call(("HSET", keys.earlier_experiments, number, started % arms))
    counted = f"{keys.outcomes}:experiment:{number}"
    store.server.call(("HSET", counted, "last", 1_700_086_400, *sums))
    store.outcomes.begin()
    deliver(store, purchase(served, "b", price=2))
    report = store.outcomes.report()
    assert (report.sources[0].purchases, report.sources[0].revenue) == (2, 7)
    assert report.recountable_from
    new, old = report.experiments
    assert (new.recountable, old.recountable, old.days, old.running) == (True, False, 1, False)
    assert old.groups[1].revenue.per_user == 5


def test_outcomes_can_be_split_by_storefront(store):
    german = origin()._replace(storefront="de")
    store.outcomes.served([(german, "ann"), (origin(), "bo")])
    deliver(store, click(list_id(german, "a"), storefront="de"), click(serve(store), user="bo"))
    (row,) = store.outcomes.report(storefront="de").placements
    assert (row.lists, row.clicks, home(store).lists, home(store).clicks) == (1, 1, 3, 2)


def test_a_worker_credits_users_with_no_report_and_a_report_says_who_waits(store, monkeypatch):
    monkeypatch.setattr(outcomes, "_REPORT_SECONDS", 0)
    served = serve(store)
    deliver(store, *(click(served, user=user) for user in USERS[:250]))
    report = store.outcomes.report()
    assert report.placements[0].clicks == 250 - report.users_waiting == 200


def figures(report):
    """All that the events decide. Lists and the sizes of groups also go by what was served."""
    results = [
        (group.credited, group.revenue.lift, group.conversion.lift, group.clicks.lift)
        for experiment in report.experiments
        for group in experiment.groups
    ]
    return report.days, report.sources, report.not_in_list, report.unknown_ids, results


class CrashError(Exception):
    pass


@pytest.mark.parametrize("seed", range(4))
def test_the_live_figures_equal_a_recount_of_the_stored_events(
    store, settings, tmp_path, monkeypatch, seed
):
    chance, users, items = random.Random(seed), USERS[:12], ["a", "b", "c", "a-large", "d"]
    store.catalog.write([Listing(item, group="shirt") for item in ("a", "a-large")])
    ids, sent, send = enrol(store, users), [], Session.send
    linking = Settings(identify_event="identify")

    def event():
        user, kind = chance.choice(users), chance.choice(["click", "purchase", "refund", "cart"])
        served = chance.choice([None, None, ids[user], ids[users[0]], "no-id"])
        amounts = {"price": chance.choice([1.5, 20, 1e12]), "value": chance.choice([None, 1, 3])}
        more = amounts | ago(chance.choice([0, 0, 2, 9])) | {"user": user, "event": kind}
        return click(served, chance.choice(items), currency=chance.choice(["EUR", "JPY"]), **more)

    def work(records):
        events = to_events(records, linking)
        store.outcomes.credit(events, store.histories.append(events))

    def redone_after_a_crash(step, *arguments):
        left = iter(range(chance.randrange(16)))

        def crashing(session, *commands):
            if next(left, None) is None:
                raise CrashError
            send(session, *commands)

        with monkeypatch.context() as patch, suppress(CrashError):
            patch.setattr(Session, "send", crashing)
            step(*arguments)
        step(*arguments)

    for _ in range(80):
        (user, other), draw = chance.sample(users, 2), chance.random()
        if draw < 0.65 or not sent:
            sent.append([event() for _ in range(6)])
            redone_after_a_crash(work, sent[-1])
        elif draw < 0.75:
            work(chance.choice(sent))
        elif draw < 0.8:
            redone_after_a_crash(store.aliases.link, user, other)
        elif draw < 0.85:
            link = {"event": "identify", "user": user, "alias": other} | ago(0)
            redone_after_a_crash(work, [link])
        elif draw < 0.89:
            redone_after_a_crash(store.histories.forget, user)
        else:
            wanted = EventFilter(items=(name_key(chance.choice(items)),))
            redone_after_a_crash(
                lambda *a: list(purge_events(store.server, linking, *a)), wanted, [user]
            )
        if chance.random() < 0.6:
            redone_after_a_crash(store.outcomes.report, 1)
    live = figures(store.outcomes.report())
    assert live[1][0].purchases > 0
    back_up(store, tmp_path / "backup")
    with restored(store, settings, tmp_path / "backup") as recounted:  # A backup has no totals.
        assert figures(recounted.outcomes.report()) == live


def test_invented_storefronts_leave_room_in_outcomes_for_an_established_one(store):
    invented = [origin()._replace(storefront=f"made-up-{n}") for n in range(100)]
    store.outcomes.served([(each, "ann") for each in invented])
    deliver(store, *(click(serve(store), user=f"u{n}", storefront=f"x{n}") for n in range(70)))
    store.outcomes.report()
    store.outcomes.served([(origin()._replace(storefront="de", established=True), "ann")])
    assert store.outcomes.report(storefront="de").placements[0].lists == 1
