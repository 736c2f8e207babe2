import socket
import time
import traceback

import pytest
import redis
import trustme

from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace.store.redis import guard
from headrace.store.store import Store
from headrace_cli.servers import LocalRedis
from store.batches import batch

SECRET = "hunter" + "2"


@pytest.fixture
def own():
    """A Redis that a test may spoil: its settings and a plain client."""
    with LocalRedis() as server, redis.Redis.from_url(server.url) as client:
        yield Settings(redis_url=server.url), client


def refusal(**settings):
    with pytest.raises(HeadraceError) as caught:
        Store.open(Settings(**settings))
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return caught.value


@pytest.mark.parametrize(
    ("spoil", "mend", "words"),
    [
        ("maxmemory 1", "maxmemory 0", "is full .*; raise Redis's maxmemory"),
        ("min-replicas-to-write 1", "min-replicas-to-write 0", "is short of replicas"),
    ],
)
def test_refused_writes_are_an_outage_and_reads_go_on(own, spoil, mend, words):
    settings, client = own
    Store.open(settings).close()
    client.config_set(*spoil.split())
    with Store.open(settings) as store:
        with pytest.raises(Outage, match=words):
            store.histories.append(batch([("a", "x")]))
        with pytest.raises(Outage):
            store.trail.add(1, b"updates")
        assert list(store.histories.read(["a"]).revisions) == [0]
        client.config_set(*mend.split())
        client.script_flush()
        assert store.histories.append(batch([("a", "x")])).histories.fresh.all()


def test_redis_that_has_filled_up_is_found_full_although_a_small_write_still_fits(own):
    settings, client = own
    with Store.open(settings) as store:
        client.config_set("maxmemory", "20mb")
        assert guard.why_writes_fail(store.server) is None
        with pytest.raises(Outage, match="is full"):
            for number in range(1000):
                store.server.call(("SET", f"filler-{number}", b"x" * 50_000))
        assert guard.why_writes_fail(store.server).state == "full"


def test_replica_is_an_outage(own):
    settings, client = own
    with Store.open(settings) as store, socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        client.replicaof(*silent.getsockname())
        for events in ([("a", "x")], []):
            with pytest.raises(Outage, match="is a read-only replica"):
                store.histories.append(batch(events))


def test_stopped_redis_is_an_outage():
    with LocalRedis() as server:
        store = Store.open(Settings(redis_url=server.url))
    with store, pytest.raises(Outage, match=str(server.port)):
        store.ping()


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-lru", "volatile-ttl"])
def test_policy_that_evicts_is_refused_at_the_start_and_later(own, policy, monkeypatch):
    settings, client = own
    monkeypatch.setattr(guard, "FORMAT_SECONDS", 0)
    monkeypatch.setattr(guard, "SERVER_SECONDS", 0)
    with Store.open(settings) as running:
        client.config_set("maxmemory-policy", policy)
        with pytest.raises(HeadraceError, match="set it to noeviction"):
            Store.open(settings)
        with pytest.raises(Outage, match="set it to noeviction"):
            running.histories.append(batch([("a", "x")]))
        client.config_set("maxmemory-policy", "noeviction")
        assert running.histories.load(batch([("a", "x")])) == 1


def test_running_process_stops_writing_once_the_format_is_newer(store, any_client):
    keys = store.server.keys
    with pytest.raises(guard.OtherFormat, match='"version":2'), store.server.session() as begun:
        store.histories.append(batch([("a", "x")]))
        any_client.set(keys.format, '{"version":2,"buckets":1}')
        time.sleep(guard.FORMAT_SECONDS)
        begun.call(("DEL", keys.of("a").history + "a"))
    with pytest.raises(guard.OtherFormat):
        store.histories.append(batch([("b", "x")]))
    assert [any_client.exists(keys.of(user).history + user) for user in "ab"] == [1, 0]


def test_other_format_is_refused(own):
    settings, client = own
    client.set("headrace:{meta}:format", '{"version":2,"buckets":1}')
    with pytest.raises(HeadraceError, match='"version":2'):
        Store.open(settings)


def test_password_works_and_is_never_shown():
    with LocalRedis("--requirepass", "right") as server:
        Store.open(Settings(redis_url=server.url, redis_password="right")).close()
        Store.open(Settings(redis_url=server.url.replace("//", "//:right@"))).close()
        for error in (
            refusal(redis_url=server.url),
            refusal(redis_url=server.url, redis_password=SECRET),
            refusal(redis_url=server.url.replace("//", f"//:{SECRET}@")),
            refusal(redis_url=server.url.replace("//", f"//:{SECRET}/x@")),
        ):
            assert "redis_password" in str(error) and not isinstance(error, Outage)


def test_tls_verifies_the_server_and_presents_a_certificate(tmp_path):
    authority, ca, pair = trustme.CA(), tmp_path / "ca.pem", tmp_path / "pair.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair)
    server = LocalRedis("--tls-ca-cert-file", ca, "--tls-cert-file", pair, "--tls-key-file", pair)
    server.arguments += ["--port", "0", "--tls-port", str(server.port)]
    url, client = server.url.replace("redis", "rediss"), {"redis_cert_file": pair}
    with server:
        with Store.open(Settings(redis_url=url, redis_ca_file=ca, **client)) as store:
            assert store.histories.load(batch([("a", "x")])) == 1
        assert "with redis_ca_file" in str(refusal(redis_url=url, **client))
        assert "rediss://" in str(refusal(redis_url=server.url, redis_ca_file=ca))
