import traceback

import pytest
import trustme

from chaos.redises import SERVICE, Node, Redises, SentinelNode
from chaos.waiting import until
from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace.store.store import Store
from store.batches import batch

SECRET = "hunter" + "2"


def test_open_store_follows_a_failover_and_knows_of_it():
    with Redises() as redises, Store.open(Settings(redis_url=redises.url)) as store:
        store.histories.load(batch([("early", "x")]))
        assert store.server.call(("WAIT", 1, 5000)) == 1
        before = store.server.epoch
        redises.fail_over(lambda: store.histories.load(batch([("late", "x")])))
        store.histories.load(batch([("after", "x")]))
        revisions = store.histories.read(["early", "late", "after"]).revisions
        assert list(revisions > 0) == [True, False, True]
        assert store.server.epoch != before


def test_replaced_master_is_left_although_it_and_the_first_sentinel_still_answer():
    def port():
        return [int(info["tcp_port"]) for info in store.server.info("server").values()]

    failed_over = [f"sentinel config-epoch {SERVICE} 1", "sentinel current-epoch 1"]
    with Node() as old, Node() as new, SentinelNode(old) as stale:
        informed = SentinelNode(new, failed_over)
        url = f"redis+sentinel://127.0.0.1:{stale.port},127.0.0.1:{informed.port}/{SERVICE}"
        with Store.open(Settings(redis_url=url)) as store:
            assert port() == [old.port]
            before = store.server.epoch
            with informed:
                until(lambda: port() == [new.port], "the new master", 30)
            assert store.server.epoch != before


def test_passwords_database_and_a_dead_sentinel():
    lines = [f"sentinel auth-pass {SERVICE} right", "requirepass other"]
    with Node("--requirepass", "right") as master, SentinelNode(master, lines) as sentinel:
        dead = Node()
        dead.close()
        hosts = f"127.0.0.1:{dead.port},127.0.0.1:{sentinel.port}"
        url = f"redis+sentinel://:right@{hosts}/{SERVICE}/3?sentinel_password="
        with Store.open(Settings(redis_url=url + "other")) as store:
            assert [list(info) for info in store.server.info("keyspace").values()] == [["db3"]]
        apart = url.replace(":right@", "") + "other"
        Store.open(Settings(redis_url=apart, redis_password="right")).close()
        with pytest.raises(Outage, match="sentinel_password") as caught:
            Store.open(Settings(redis_url=url + SECRET))
        assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_tls_reaches_both_sentinel_and_master(tmp_path):
    authority, ca, pair = trustme.CA(), tmp_path / "ca.pem", tmp_path / "pair.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair)
    files = ["--tls-ca-cert-file", ca, "--tls-cert-file", pair, "--tls-key-file", pair]
    master = Node()
    sentinel = SentinelNode(master)
    for node in (master, sentinel):
        node.arguments = [*files, "--tls-replication", "yes", "--port", "0"]
        node.arguments += ["--tls-port", str(node.port)]
    url = f"rediss+sentinel://127.0.0.1:{sentinel.port}/{SERVICE}"
    settings = Settings(redis_url=url, redis_ca_file=ca, redis_cert_file=pair)
    with master, sentinel, Store.open(settings) as store:
        assert store.histories.load(batch([("a", "x")])) == 1


@pytest.mark.parametrize("rest", ["127.0.0.1:1", "/name", "127.0.0.1:x/name", "127.0.0.1:1/name/x"])
def test_malformed_url_is_refused_with_its_form(rest):
    with pytest.raises(HeadraceError, match="host:port,host:port/service"):
        Store.open(Settings(redis_url=f"redis+sentinel://{rest}"))
