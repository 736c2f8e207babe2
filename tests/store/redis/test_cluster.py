"""What only a cluster can do to a store: move a slot, lose one node's data, replace one master."""

import io
import time
from contextlib import closing
from itertools import chain, count, islice

import pytest

from chaos.mover import Mover
from chaos.waiting import until
from headrace.data.catalog import Listing
from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace.store.backup import back_up
from headrace.store.histories.dead_letters import DeadLetter
from headrace.store.histories.suppression import NEVER, EventFilter, pseudonym
from headrace.store.histories.watermarks import OffsetSpan, Progress, Rewound
from headrace.store.redis import session as scanning
from headrace.store.redis.guard import why_writes_fail
from headrace.store.redis.session import scan_keys
from headrace.store.restore import restore
from headrace.store.serving.recent import recent_events
from headrace.store.store import Store
from headrace.store.users.purge import purge_events
from headrace_batch.exporting import export_events
from headrace_cli.servers import free_port
from local_cluster import LocalCluster
from store.batches import batch, items_of
from store.users.test_erasures import now, publish, request

ROWS = [(f"user {number}", f"item {number}") for number in range(600)]
USERS = [user for user, _ in ROWS]


@pytest.fixture
def spread(cluster):
    """A store on a cluster whose slots move only when the test says so."""
    with Store.open(Settings(redis_url=cluster.url, redis_timeout_seconds=2)) as store:
        yield store


@pytest.fixture
def mover(cluster):
    with closing(Mover(cluster)) as mover:
        yield mover


def neighbours(store, number):
    """Users of the first bucket."""
    keys = store.server.keys
    return list(islice((u for u in map(str, count()) if keys.of(u) is keys.buckets[0]), number))


def progress(expected, stop):
    return Progress("source", {0: OffsetSpan(expected, stop)})


def test_any_live_seed_finds_every_master(spread, cluster):
    spread.histories.load(batch(ROWS))
    assert sum(node.call("DBSIZE") > 0 for node in cluster.nodes) > 1
    for seeds in (f"127.0.0.1:{free_port()},", ""):
        url = f"redis://{seeds}127.0.0.1:{cluster.nodes[1].port}"
        with Store.open(Settings(redis_url=url)) as store:
            assert store.histories.read(USERS).revisions.all()
            assert store.used_memory() > max(
                int(info["used_memory"]) for info in store.server.info("memory").values()
            )


def test_several_hosts_that_are_no_cluster_are_refused(redis_url):
    host = redis_url.split("/")[2]
    with pytest.raises(HeadraceError, match="not a cluster's node"):
        Store.open(Settings(redis_url=f"redis://{host},{host}"))
    with pytest.raises(HeadraceError, match="for a cluster"):
        Store.open(Settings(redis_url=f"redis://{host},"))


def test_one_master_that_refuses_writes_is_found(cluster, mover):
    with Store.open(Settings(redis_url=cluster.url)) as store:
        assert why_writes_fail(store.server) is None
        for node in {mover.owner(f"{{{tag}}}")[1] for tag in range(64)}:
            node.call("CONFIG", "SET", "min-replicas-to-write", 9)
            try:
                assert why_writes_fail(store.server).state == "short of replicas"
            finally:
                node.call("CONFIG", "SET", "min-replicas-to-write", 0)


def test_every_master_is_checked_for_eviction(cluster, mover):
    for node in {mover.owner(f"{{{tag}}}")[1] for tag in range(64)}:
        node.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
        try:
            with pytest.raises(HeadraceError, match=f"{node.port} has maxmemory-policy"):
                Store.open(Settings(redis_url=cluster.url))
        finally:
            node.call("CONFIG", "SET", "maxmemory-policy", "noeviction")


def test_half_moved_slot_is_read_at_once_and_written_when_it_has_arrived(spread, mover):
    *known, new = users = neighbours(spread, 9)
    spread.histories.load(batch([(user, "x") for user in known]))
    with mover.moving(spread.server.keys.buckets[0].stem) as move:
        move(5)
        assert items_of(spread.histories.read(users).histories, "x") == [["x"]] * 8 + [[]]
        assert all(spread.histories.read([user]).revisions[0] for user in known)
        with pytest.raises(Outage, match="still moving"):
            spread.histories.append(batch([(new, "y")]), progress(None, 1))
        assert spread.watermarks.read("source", [0]) == {0: None}
    spread.histories.append(batch([(new, "y")]), progress(None, 1))
    assert spread.watermarks.read("source", [0]) == {0: 1}
    assert recent_events(spread, new, 5).events[0].item == "y"


def test_script_that_empties_a_key_is_not_cut_in_half_by_a_move(spread, mover):
    spread.aliases.link("phone", "laptop")
    with mover.moving(spread.server.keys.aliases), pytest.raises(Outage):
        spread.aliases.link("laptop", "ann")
    assert spread.aliases.linked_ids("phone") == ("laptop", "phone")


def test_scans_miss_nothing_though_the_slot_moves_between_pages(spread, mover, monkeypatch):
    def with_moves(pages, key):
        found = []
        for number, page in enumerate(pages):
            found += page
            if number in (1, 3, 4):
                mover.move(key)
        assert number > 4
        return sorted(found)

    users, keys = neighbours(spread, 600), spread.server.keys
    spread.histories.load(batch([(user, "x") for user in users]))
    spread.catalog.write(map(Listing, users))
    monkeypatch.setattr(scanning, "STEP", 20)
    assert with_moves(spread.lists.users(listed=False), keys.buckets[0].stem) == sorted(users)
    items = ([listing.item for listing in page] for page in spread.catalog.scan())
    assert with_moves(items, keys.catalog) == sorted(users)


def test_shares_hold_each_user_once(store):
    store.histories.load(batch(ROWS))
    shares = [store.histories.for_refit(Settings(), NEVER, index, 3)[:2] for index in range(3)]
    held = [items_of(histories, names.values()) for histories, names in shares]
    assert all(held) and sorted(row for rows in held for row in rows) == sorted(
        [i] for _, i in ROWS
    )


def test_backup_carries_a_store_to_a_cluster_and_back(spread, cluster, redis_url, tmp_path):
    def contents(store):
        export_events(store, out := io.BytesIO())
        kept = store.dead_letters.read(), store.watermarks.everything(), store.catalog.get(["tea"])
        return out.getvalue(), store.aliases.linked_ids("user 2"), *kept

    places = [(redis_url, "from"), (cluster.url, "over"), (redis_url, "back")]
    first, *others = (Settings(redis_url=url, key_prefix=prefix) for url, prefix in places)
    with Store.open(first) as store:
        store.histories.append(batch(ROWS), progress(None, 9), [DeadLetter("t/0@1", b"?", "bad")])
        store.aliases.link("user 2", "user 3")
        store.catalog.write([Listing("tea")])
        store.histories.forget("user 5")
        some = EventFilter(users=frozenset(map(pseudonym, USERS[10:90])))
        list(purge_events(store.server, Settings(), some, USERS[10:90]))
        before = contents(store)
        back_up(store, tmp_path / "backup")
    for settings, buckets in zip(others, (64, 1), strict=True):
        restore(settings, tmp_path / "backup")
        with Store.open(settings) as store:
            assert len(store.server.keys.buckets) == buckets and contents(store) == before
            assert store.histories.load(batch(ROWS)) == 0  # The marks have followed their users.
            back_up(store, tmp_path / "backup")


def test_any_one_tag_that_goes_back_is_noticed(spread):
    spread.histories.append(batch(ROWS), progress(None, 10))
    for key in spread.server.keys.watermarks:
        spread.server.call(("HSET", key, "0:source", 4))
        assert spread.watermarks.everything() == {"source": {0: 4}}
        assert spread.watermarks.highest("source", [0]) == {0: 10}
        with pytest.raises(Rewound):
            spread.histories.append(batch([]), progress(10, 10))
        spread.histories.append(batch(ROWS[:1]), progress(4, 10))
    assert len(spread.server.keys.watermarks) == 65


def test_revisions_rise_though_the_clock_is_behind_a_history(spread):
    keys, ahead = spread.server.keys, time.time_ns() // 1000 + 10**9
    spread.server.call(("HSET", keys.state, "stamp", ahead))
    revision = spread.histories.append(batch([("a", "x")])).revisions[0]
    for item, write in (("y", spread.histories.append), ("z", spread.histories.load)):
        spread.server.call(("DEL", keys.state))
        write(batch([("a", item)]))
        assert revision < (revision := spread.histories.read(["a"]).revisions[0])


def test_user_whose_link_was_lost_gets_lists_again(spread):
    spread.aliases.link("phone", "ann")
    spread.server.call(("DEL", spread.server.keys.accounts, spread.server.keys.aliases))
    publish(spread, spread.histories.append(batch([("ann", "x")])))
    assert publish(spread, spread.histories.append(batch([("ann", "y")]))) == [True]


@pytest.mark.parametrize("lost", [["phone"], ["ann"], ["meta"], ["meta", "phone"]])
def test_request_to_forget_is_whole_again_whichever_share_was_lost(spread, lost):
    keys, asked = spread.server.keys, now()
    spread.histories.append(batch([("ann", "x"), ("phone", "y")]))
    spread.aliases.link("phone", "ann")
    stems = [keys.stems[-1] if each == "meta" else keys.of(each).stem for each in lost]
    with spread.server.session() as session:
        saved = {key: session.call(("DUMP", key)) for key in chain(*scan_keys(session, *stems))}
        spread.histories.append(forgetting := batch([request(asked, sent=asked)]))
        session.pipeline(*(("DEL", key) for key in chain(*scan_keys(session, *stems))))
        session.pipeline(*(("RESTORE", key, 0, dump) for key, dump in saved.items()))
        spread.histories.append(forgetting)
        left = [session.call(("DUMP", key)) for key in chain(*scan_keys(session, *keys.stems))]
    assert not list(spread.histories.events()) and spread.aliases.linked_ids("ann") == ("ann",)
    assert b"phone" not in b"".join(left)


@pytest.mark.parametrize("restored", [False, True])
def test_redelivered_request_to_forget_spares_a_later_link(spread, cluster, restored, tmp_path):
    settings, asked = Settings(redis_url=cluster.url), now()
    spread.histories.append(batch([("ann", "x"), ("phone", "y")]))
    spread.histories.append(forgetting := batch([request(asked, sent=asked)]))
    spread.aliases.link("phone", "ann")
    if restored:
        back_up(spread, tmp_path / "backup")
        restore(settings := Settings(redis_url=cluster.url, key_prefix="copy"), tmp_path / "backup")
    with Store.open(settings) as store:
        store.histories.append(forgetting)
        assert items_of(store.histories.read(["ann"]).histories, "y") == [["y"]]


def test_failover_of_one_master_ends_the_session_and_the_store_follows():
    with LocalCluster("--repl-diskless-sync-delay", "0") as cluster:
        with closing(Mover(cluster)) as mover:
            _, master = mover.owner("{0}")
        replica = cluster.add()
        cluster.wait()
        name = replica.call("CLUSTER", "MYID")
        until(lambda: all(name in n.call("CLUSTER", "NODES") for n in cluster.nodes), "a meeting")
        replica.call("CLUSTER", "REPLICATE", master.call("CLUSTER", "MYID"))
        with Store.open(Settings(redis_url=cluster.url)) as store:
            store.histories.append(batch(ROWS), progress(None, 10))
            until(lambda: b"master_link_status:up" in replica.call("INFO", "replication"), "a copy")
            before, probe = store.server.epoch, ("HLEN", store.server.keys.buckets[0].names)
            with pytest.raises(Outage), store.server.session() as session:
                session.call(probe)
                replica.call("CLUSTER", "FAILOVER", "TAKEOVER")
                until(
                    lambda: all(knows_as_master(node, replica) for node in cluster.nodes),
                    "the news",
                )
                session.call(probe)
            with pytest.raises(Outage, match="failed over"):
                store.watermarks.advance(progress(10, 11), before)
            store.histories.append(batch([(user, "later") for user in USERS]))
            assert store.histories.read(USERS).revisions.all()


def knows_as_master(node, other):
    return any(master[1] == other.port for _, _, master, *_ in node.call("CLUSTER", "SLOTS"))
