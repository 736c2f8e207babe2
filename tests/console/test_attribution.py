import numpy as np
import pytest
import redis

from headrace.attribution import BUCKETS, in_control, label, list_id, origin
from headrace.events.memory import to_events
from headrace.lift import lift
from headrace.settings import Settings
from headrace.store.lists import outcomes
from headrace.store.store import Store
from headrace_batch.status import status
from headrace_cli.reports import status_rows

USERS = [f"user-{number}" for number in range(4000)]


@pytest.fixture
def store(settings):
    with Store.open(settings) as store:
        yield store


def serve(store, user="ann", source="personal", generation=1, control=False, share=0):
    served = list_id(user, source, generation, control, share)
    store.outcomes.served([served])
    return served


def click(served, item="tea", **more):
    return {"user": "ann", "item": item, "timestamp": 1_700_000_000, "list": served} | more


def deliver(store, *records):
    events = to_events(list(records), Settings())
    store.outcomes.credit(events, store.histories.append(events))


def totals(store):
    sources = store.outcomes.report().sources
    return {row.source: (row.lists, row.clicks, row.purchases, row.others) for row in sources}


def test_the_control_group_has_its_share_and_keeps_its_users_as_it_grows():
    none, small, large = (
        {user for user in USERS if in_control(user, settings)}
        for settings in [Settings(control_share=share) for share in (0, 0.1, 0.5)]
    )
    assert not none
    assert small < large
    assert len(small) == pytest.approx(400, abs=60)
    assert len(large) == pytest.approx(2000, abs=100)


def test_events_are_credited_by_source_and_generation(store):
    old, new = serve(store, generation=None), serve(store, generation=2)
    similar = serve(store, None, "similar", 2)
    serve(store, generation=2)
    deliver(
        store,
        click(old, "a"),
        click(new, "b", event="view"),
        click(new, "b", event="purchase"),
        click(similar, "c", event="dislike"),
        click(None, "d"),
    )
    assert totals(store) == {"personal": (3, 2, 1, 0), "similar": (1, 0, 0, 1)}
    rows = store.outcomes.report().generations
    assert [(row.generation, row.source, row.clicks_per_list) for row in rows] == [
        (2, "personal", 0.5),
        (2, "similar", 0),
        (None, "personal", 1),
    ]


def test_an_event_is_credited_once_however_often_it_comes(store):
    first, second = serve(store), serve(store, source="trending")
    future = click(second, "b", timestamp=4_000_000_000)
    deliver(store, click(first), click(first))
    deliver(store, click(first), future, click(None, "c"), click(second, user="bo"))
    deliver(store, future, click(second), click(first, user="bo"))
    assert totals(store) == {"personal": (1, 1, 0, 0), "trending": (1, 2, 0, 0)}


def test_several_clicks_on_a_list_are_not_shown_as_a_percentage(store):
    served = serve(store)
    deliver(store, *(click(served, item) for item in "abc"))
    assert "3 clicks (3.000 per list)" in dict(status_rows(status(store)))["Source personal"]


def test_a_click_that_comes_before_its_list_is_counted_is_kept(store):
    served = list_id("ann", "personal", 1, False, 0)
    deliver(store, click(served))
    assert totals(store) == {}
    store.outcomes.served([served])
    assert totals(store) == {"personal": (1, 1, 0, 0)}


def test_foreign_garbled_and_forged_ids_count_for_nothing_and_take_bounded_room(
    store, redis_url, monkeypatch
):
    monkeypatch.setattr(outcomes, "OPEN_FIELDS", 20)
    real = serve(store)
    garbled = [real[:at] + "7" + real[at + 1 :] for at in range(len(real)) if real[at] != "7"]
    foreign = ["home-page", "a:b:c:lists", "...", real[:-1], real + "0", real.upper()]
    forged = [list_id("eve", "personal", n, True, n / 1000) for n in range(2, 300)]
    values = [*garbled, *foreign, *forged]
    deliver(store, *(click(value, f"item-{number}") for number, value in enumerate(values)))
    deliver(store, click(real))
    assert totals(store) == {"personal": (1, 1, 0, 0)}
    assert not store.outcomes.report().experiments
    with redis.Redis.from_url(redis_url) as client:
        assert client.hlen(store.server.keys.outcomes) == 21


def test_arms_go_by_assignment_and_only_while_there_is_a_control_group(store):
    before = serve(store)
    newcomer = serve(store, source="trending", share=0.1)
    serve(store, "bo", "trending", control=True, share=0.1)
    serve(store, None, "similar", share=0.1)
    serve(store, share=0.5)
    deliver(store, click(before, "a"), click(newcomer, "b"))
    assert [
        (each.control_share, each.treated.lists, each.treated.clicks, each.control.lists)
        for each in store.outcomes.report().experiments
    ] == [(0.1, 1, 1, 1), (0.5, 1, 0, 0)]
    assert "too few users" in dict(status_rows(status(store)))["  Lift in clicks"]


def shoppers(seed, control, true_lift):
    """Each user's lists and clicks. Users differ widely in both, as real ones do."""
    random = np.random.default_rng(seed)
    lists = np.ceil(random.lognormal(1.5, 1, len(control))).astype(int)
    appetite = random.gamma(0.7, 0.1 / 0.7, len(control))
    return lists, random.poisson(lists * appetite * np.where(control, 1, 1 + true_lift))


@pytest.mark.parametrize("share", [0.1, 0.5])
@pytest.mark.parametrize("true_lift", [0, 0.5])
def test_the_interval_covers_the_true_lift_19_times_in_20(true_lift, share):
    settings = Settings(control_share=share)
    ids = [list_id(user, "personal", 1, in_control(user, settings), share) for user in USERS]
    _, control, bucket = map(
        np.array, zip(*(origin(label(i)).assignment for i in ids), strict=True)
    )
    found = []
    for seed in range(1000):
        lists, clicks = shoppers(seed, control, true_lift)
        arms = (
            [np.bincount(bucket[arm], counts[arm], BUCKETS) for counts in (clicks, lists)]
            for arm in (~control, control)
        )
        found.append(lift(*arms))
    coverage = np.mean([each.low <= true_lift <= each.high for each in found])
    detected = np.mean([each.low > 0 for each in found])
    print(f"share {share}, lift {true_lift}: coverage {coverage}, detected {detected}")
    assert 0.925 < coverage < 0.97
    assert np.median([each.estimate for each in found]) == pytest.approx(true_lift, abs=0.03)
    assert detected > 0.8 if true_lift else detected < 0.06
