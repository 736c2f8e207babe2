import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest
import redis
from xxhash import xxh32_hexdigest

from headrace.data.catalog import Listing
from headrace.events.memory import to_events
from headrace.outcomes.attribution import Origin, list_id, read_list_id
from headrace.outcomes.experiments import Assignment, assign, experiment_of
from headrace.outcomes.lift import Sums, is_uneven, lift
from headrace.placements.definition import SitePlacement, Variant
from headrace.reports.status import status, status_rows
from headrace.settings import Settings
from headrace.store.backup import back_up
from headrace.store.lists import counts as stored_counts
from headrace.store.restore import restore
from headrace.store.store import Store

USERS = [f"user-{number}" for number in range(4000)]
SETTINGS = Settings()


@pytest.fixture
def store(settings):
    with Store.open(settings) as store:
        yield store


def split(**shares):
    return {"home": SitePlacement(variants=tuple(Variant(*each) for each in shares.items()))}


HALVES = split(new=0.5)


def origin(name="home", source="personal", generation=1, given="user"):
    return Origin(source, generation, Assignment(name, name), given)


def serve(store, items="abc", **more):
    store.outcomes.served([(origin(**more), "ann")])
    return list_id(origin(**more), items)


def start(store, placements=HALVES):
    """The placements as a server has them, with their running experiments."""
    return store.placements.replace(store.placements.read(), placements).current


def enrol(store, users, placements=HALVES):
    """Each user's list id."""
    live = start(store, placements)
    origins = [Origin("personal", 1, assign("home", user, live), "user") for user in users]
    store.outcomes.served(list(zip(origins, users, strict=True)))
    return {user: list_id(each, "abc") for user, each in zip(users, origins, strict=True)}


def groups(store, users, placements=HALVES):
    live = start(store, placements)
    return [[u for u in users if assign("home", u, live).arm == arm] for arm in (0, 1)]


def click(served, item="a", **more):
    return {"user": "ann", "item": item, "timestamp": time.time(), "list": served} | more


def purchase(served, item="a", **more):
    return click(served, item, event="purchase", **more)


def deliver(store, *records):
    events = to_events(list(records), SETTINGS)
    store.outcomes.credit(events, store.histories.append(events))


def totals(store):
    sources = store.outcomes.report().sources
    return {row.source: (row.lists, row.clicks, row.purchases, row.others) for row in sources}


def said(store):
    return "\n".join(f"{label.strip()}: {text}" for label, text in status_rows(status(store)))


def test_users_are_split_by_the_shares_and_the_rest_are_the_control_group():
    def served(placements):
        return [assign("home", user, placements).served for user in USERS]

    shares = {"home": 2400, "a": 400, "b": 1200}
    assert Counter(served(split(a=0.1, b=0.3))) == pytest.approx(shares, abs=90)
    whole = split(a=0.7, b=0.2, c=0.1)
    assert [arm.placement for arm in experiment_of("home", whole).arms] == ["a", "b", "c"]
    assert assign("home", None, whole).served == "home"
    # Another experiment's groups owe nothing to this one's.
    pairs = Counter(zip(served(split(a=0.5)), served(split(b=0.5)), strict=True))
    assert list(pairs.values()) == pytest.approx([1000] * 4, abs=100)


def test_an_id_knows_its_items_places_and_fits_where_it_must_go():
    items = [f"item-{number}" for number in range(1000)]
    assert len(list_id(origin(source="bought-together", generation=9999), items[:20])) <= 100
    longest = list_id(origin(), items)
    assert to_events([click(longest)], SETTINGS).served == {0: longest}
    listed = read_list_id(longest)
    assert [listed.position(item) for item in items[:2]] == [1, 2]
    assert sum(listed.position(item) is not None for item in items[:500]) == 500
    assert sum(listed.position(item) is not None for item in items[500:]) < 25
    assert read_list_id(list_id(origin(), [])).position("item-0") is None


def test_events_are_credited_by_source_and_generation(store):
    old, new = serve(store, generation=None), serve(store, generation=2)
    similar = serve(store, source="similar", generation=2)
    serve(store, generation=2)
    deliver(
        store,
        click(old, "a"),
        click(new, "b", event="view"),
        purchase(new, "b"),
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


def test_each_placement_has_its_clicks_by_position_and_its_revenue_by_day(store):
    store.catalog.write([Listing("b", attributes={"price": "2.50"})])
    home, cart = serve(store), serve(store, given="items")
    ranked = serve(store, "cba", given="candidates")
    deliver(
        store,
        click(home, "c"),
        click(ranked, "c", id="again"),
        purchase(home, "a", price=19.99, value=2),
        purchase(cart, "b", value=3),
        purchase(cart, "c"),
        purchase(home, "b", price=4, timestamp=int(time.time()) - 86_400),
    )
    report = store.outcomes.report(2)
    assert [(row.given, row.clicks_by_position, row.revenue) for row in report.placements] == [
        ("candidates", [1], 0),
        ("items", [], 7.5),
        ("user", [0, 0, 1], 43.98),
    ]
    assert [sum(row.revenue for row in day.placements) for day in report.days] == [4, 47.48]


def test_an_item_that_was_not_in_the_list_earns_it_nothing(store):
    served = serve(store, "a")
    assert "no event has carried one yet" in said(store)
    deliver(store, purchase(served, "sofa", price=900))
    assert totals(store) == {"personal": (1, 0, 0, 0)}
    assert "1 event whose item was not in the list" in said(store)
    assert "no event has carried" not in said(store)


def test_an_event_is_credited_once_however_often_it_comes(store):
    first, second = serve(store), serve(store, source="trending")
    early = {"timestamp": 1_700_000_000}
    future = click(second, "b", timestamp=4_000_000_000)
    deliver(store, click(first, **early), click(first, **early))
    deliver(store, click(first, **early), future, click(None), click(second, user="bo", **early))
    deliver(store, future, click(second, **early), click(first, user="bo", **early))
    assert totals(store) == {"personal": (1, 1, 0, 0), "trending": (1, 2, 0, 0)}


def test_a_click_that_comes_before_its_list_is_counted_is_kept(store):
    deliver(store, click(list_id(origin(), "abc")))
    assert totals(store) == {}
    serve(store)
    assert totals(store) == {"personal": (1, 1, 0, 0)}
    assert store.outcomes.report().placements[0].clicks == 1


def test_what_a_generation_earned_stays_though_redis_has_lost_its_count_of_lists(store):
    deliver(store, purchase(list_id(origin(generation=1), "abc"), price=9))
    serve(store, generation=2)
    (row,) = store.outcomes.report().sources
    assert (row.lists, row.purchases, row.revenue) == (1, 1, 9)


def test_foreign_garbled_and_made_up_ids_count_for_nothing_and_take_bounded_room(
    store, redis_url, monkeypatch
):
    monkeypatch.setattr(stored_counts, "MOST_TRUSTED", 20)
    real = serve(store)
    garbled = [real[:at] + "7" + real[at + 1 :] for at in range(len(real) - 1) if real[at] != "7"]
    cut = [real[:at] for at in range(1, len(real))]
    unknown = [*garbled, *cut, "home-page", "a:b:c:lists", "...", real + "0", real.upper()]
    made_up = [list_id(origin(f"p{n}", generation=n), "a") for n in range(2, 300)]
    deliver(store, *(click(value, id=at) for at, value in enumerate(unknown + made_up)))
    deliver(store, click(real))
    assert totals(store) == {"personal": (1, 1, 0, 0)}
    report = store.outcomes.report()
    assert ([row.clicks for row in report.placements], report.unknown_ids) == ([1], len(unknown))
    with redis.Redis.from_url(redis_url) as client:
        stem = store.server.keys.buckets[0].credits
        keys = client.keys(stem + "*") + client.keys(store.server.keys.outcomes + "*")
        assert max(map(client.hlen, keys)) < 50
        assert 399 * 86_400 <= client.ttl(client.keys(stem + ":day:*")[0]) <= 400 * 86_400


def test_counts_and_ids_of_the_older_form_are_read_whole(store):
    stored = {"source:personal:3:lists": 7, "source:personal:3:clicks": 2}
    for bucket in range(64):
        for group, clicks in ("treated", 30), ("control", 20):
            row = f"{group}:0.1:{bucket}"
            stored |= {f"{row}:lists": 100, f"{row}:clicks": clicks + bucket % 3 - 1}
    store.server.call(("HSET", store.server.keys.outcomes, *sum(stored.items(), ())))
    body = "personal.3.t5-100000.0123456789ab"
    deliver(store, click(body + xxh32_hexdigest(body.encode()), "anything"))
    assert totals(store) == {"personal": (7, 3, 0, 0)}
    (found,) = store.outcomes.report().experiments
    assert (found.control_share, found.treated.clicks, found.control.clicks) == (0.1, 1919, 1279)
    assert 0 < found.click_lift.low < 0.5 < found.click_lift.high
    assert "Lift in purchases: too few users" in said(store)


def test_a_variant_that_only_attracts_credit_does_not_win(store, monkeypatch):
    ids, (control, variant) = enrol(store, USERS), groups(store, USERS)
    bought = [purchase(ids[user], user=user, price=10) for user in variant]
    deliver(store, *bought, *(purchase(None, user=user, price=10) for user in control))
    (found,) = store.outcomes.report().experiments
    assert (found.treated.purchases, found.control.purchases) == (len(variant), 0)
    assert found.groups[1].revenue.lift.estimate == pytest.approx(0, abs=0.07)
    assert (found.groups[1].judged_by, found.groups[1].verdict) == ("revenue", "too early")
    assert not found.warnings and "times as much data again" in said(store)
    later = time.time() + 10 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    revenue = store.outcomes.report().experiments[0].groups[1].revenue
    assert revenue.more_days == pytest.approx(10 * revenue.more_data, abs=1.1)
    assert f"too early, about {revenue.more_days} days more" in said(store)


def test_a_true_lift_is_called_better_and_a_change_of_shares_starts_afresh(store):
    enrol(store, USERS)
    control, variant = groups(store, USERS)
    deliver(store, *(purchase(None, user=user, price=10) for user in control[:200] + variant[:600]))
    assert "new: better, by revenue; 50% of users" in said(store)
    enrol(store, USERS[:10], split(new=0.2))
    deliver(store, purchase(None, "b", user=variant[0], price=1000))
    by_share = {each.control_share: each for each in store.outcomes.report().experiments}
    old, new = by_share[0.5], by_share[0.8]
    assert (old.running, new.running) == (False, True)
    assert old.groups[1].revenue.lift.estimate == pytest.approx(2, rel=0.01)
    assert old.groups[1].conversion.per_user == pytest.approx(600 / len(variant), rel=0.03)


def test_sums_go_by_user_however_their_events_are_batched(store):
    (ann, bo, *_), _ = groups(store, USERS[:20])
    store.catalog.write([Listing("a", attributes={"price": 3})])
    deliver(store, purchase(None, user=ann, timestamp=1_700_000_000))
    enrol(store, [ann, bo])
    deliver(store, purchase(None, user=ann, id=1), purchase(None, "b", user=bo, price=5))
    for _ in range(2):
        deliver(store, purchase(None, "c", user=ann, price=2, value=2, id=2))
    for batch in range(3):
        deliver(store, *(click(None, user=bo, id=f"{batch}-{n}") for n in range(700)))
    control = store.outcomes.report().experiments[0].groups[0]
    measures = control.revenue, control.conversion, control.clicks
    assert [each.per_user for each in measures] == [12 / 2, 1, 1000 / 2]


def test_a_split_that_is_not_the_one_set_is_warned_of(store):
    control, variant = groups(store, USERS)
    ids = enrol(store, control + variant[:1400])
    deliver(store, *(click(ids[variant[0]], user=user) for user in control[:30]))
    text = said(store)
    assert "The split is not the one that was set" in text
    assert "30 of 30 events named a list of another group" in text
    sizes = np.random.default_rng(0).multinomial(5000, [0.9, 0.1], 300).tolist()
    assert not any(is_uneven(each, [0.9, 0.1]) for each in sizes)


def test_a_backup_holds_days_and_experiments_and_no_key_holds_a_user(
    store, settings, redis_url, tmp_path
):
    ids = enrol(store, USERS[:50])
    deliver(store, *(purchase(ids[user], user=user, price=5) for user in USERS[:20]))
    back_up(store, tmp_path / "backup")
    other = settings.model_copy(update={"key_prefix": settings.key_prefix + "-restored"})
    restore(other, tmp_path / "backup")
    with Store.open(other) as restored, redis.Redis.from_url(redis_url) as client:
        before, after = store.outcomes.report(), restored.outcomes.report()
        assert (after.days, after.sources) == (before.days, before.sources)
        assert after.experiments[0].groups == before.experiments[0].groups
        stem = restored.server.keys.outcomes
        assert all(client.ttl(key) > 0 for key in client.keys(stem + ":*:*"))
        with restored.server.session() as session:
            assert "user-" not in str(list(stored_counts.saved_keys(session)))


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        (500, 0, "better"),
        (3, 0, "too early"),
        (900, 1200, "worse"),
        (1000, 1010, "too early"),
        (100_000, 100_100, "no difference"),
    ],
)
def test_the_verdict_follows_the_evidence(ours, theirs, verdict):
    assert lift(Sums(0.5, *[ours] * 3), Sums(0.5, *[theirs] * 3), 3).verdict() == verdict


def test_the_data_that_is_asked_for_is_about_enough():
    def found(times):
        return lift(Sums(0.5, *[1100 * times] * 3), Sums(0.5, *[1000 * times] * 3), 3)

    needed = 1 + found(1).more_needed()
    assert [found(needed * each).verdict() for each in (0.8, 1.2)] == ["too early", "better"]


def test_status_waits_for_neither_numba_nor_polars():
    code = "import sys, headrace.reports.status, headrace_cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "headrace.outcomes.lift" in loaded and not {"numba", "polars"} & {*loaded}
