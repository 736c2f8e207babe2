"""The faults of a broken network. Each returns whether it was seen to strike.

A cut is healed as soon as it has had its effect, or the workers have shown that they get round it.
"""

import time
import uuid
from contextlib import suppress
from functools import partial

import redis

from chaos.brokers import OFFSETS
from chaos.faults import moves_on
from chaos.redises import SERVICE
from chaos.waiting import within
from headrace.errors import Outage

_NOTICE_SECONDS, _RECOVERY_SECONDS = 20, 35
"""The second is below the 40 s that aiokafka would wait for an answer by default."""
DEAF, MUTE, BOTH = "hearing nothing", "not being heard", "cut off"


def _cut(run, victims, way=BOTH, others=None):
    others = (others or run.network.addresses) - victims
    flows = {DEAF: [(others, victims)], MUTE: [(victims, others)]}
    return run.network.cut(*flows.get(way, flows[DEAF] + flows[MUTE]))


def _expect(run, harm, has_recovered):
    run.harm[harm] += not has_recovered


def cut_broker(run, topic, way, only_from_brokers=False):
    """The leader of one of the topic's partitions, until the others have taken its place.

    Cut off only from them, it goes on telling clients that it leads.
    """
    victim = run.random.choice(run.kafka.leaders(topic(run.settings)))
    witness = run.random.choice([each for each in run.kafka.all if each is not victim])

    def is_replaced():
        alive, partitions = witness.view(topic(run.settings))
        return alive and victim.number not in alive | {each["leader"] for each in partitions}

    others = run.kafka.addresses if only_from_brokers else None
    with _cut(run, {victim.host.address}, way, others) as dropped:
        struck = within(_NOTICE_SECONDS, is_replaced, pause=0.2) and dropped()
        if struck and way == BOTH:
            _expect(run, "stalls", moves_on(run, _RECOVERY_SECONDS))
        return struck


def create_topic_without_a_broker(run):
    victim, witness, _ = run.random.sample(run.kafka.all, 3)
    run.kafka.leaders(OFFSETS)
    name = f"new-{uuid.uuid4().hex[:8]}"

    def created():
        with suppress(Outage):  # The brokers may be choosing a new controller.
            witness.create_topic(name)
            return witness.view(name)[1]

    with _cut(run, {victim.host.address}):
        struck = within(_NOTICE_SECONDS, lambda: len(witness.view(OFFSETS)[0]) == 2, pause=0.2)
        partitions = within(_RECOVERY_SECONDS, created, pause=0.2)
    _expect(
        run, "topics short of replicas", bool(partitions) and len(partitions[0]["replicas"]) == 3
    )
    return struck


def _fails_over(master, sentinels):
    def has_failed_over():
        return all(each.named() not in (None, master.host.address) for each in sentinels)

    return within(_NOTICE_SECONDS, has_failed_over, pause=0.1)


def cut_master(run, way):
    master = run.redises.settled_master()
    with _cut(run, {master.host.address}, way) as dropped:
        return _fails_over(master, run.redises.sentinels) and dropped()


def split_brain(run, is_guarded, stale_sentinels):
    """Clients still reach the old master. Unless `is_guarded`, it takes writes to the end."""
    master, sentinels = run.redises.settled_master(), run.redises.sentinels
    side = {each.host.address for each in [master, *sentinels[:stale_sentinels]]}

    def written():
        return master.client.info("persistence")["rdb_changes_since_last_save"]

    def is_left():
        with suppress(redis.RedisError):
            clients = master.client.client_list("normal")
            return not any(each["idle"] == "0" and not each["name"] for each in clients)

    master.client.config_set("min-replicas-to-write", int(is_guarded))
    with _cut(run, side, others=run.redises.addresses) as dropped:
        before = written()
        struck = _fails_over(master, sentinels[stale_sentinels:]) and dropped()
        if struck:
            _expect(run, "replaced masters in use", within(_RECOVERY_SECONDS, is_left, pause=0.2))
        struck = struck and written() > before
        master.client.config_set("min-replicas-to-write", 1)
    return struck


def cut_replica_and_sentinel(run):
    """The first Sentinel of the URL, which every new process asks first."""
    master, (sentinel, witness, _) = run.redises.settled_master(), run.redises.sentinels
    replica = run.random.choice([each for each in run.redises.nodes.values() if each is not master])
    victims, client = {replica.host.address, sentinel.host.address}, witness.client

    def are_down():
        known = client.sentinel_slaves(SERVICE) + client.sentinel_sentinels(SERVICE)
        return victims <= {each["ip"] for each in known if each["is_sdown"]}

    with _cut(run, victims) as dropped:
        return within(_NOTICE_SECONDS, are_down, pause=0.1) and dropped()


def cut_worker(run, way, only_from=None):
    """Until the others get its partitions, or it reports the loss of Redis."""
    victim = run.random.choice(run.crew.workers)
    if only_from == "redises":
        witnesses, line = [victim], b"Outage; trying again"
    else:
        witnesses, line = set(run.crew.workers) - {victim}, b"Partitions assigned"
    starts = {worker: worker.log.stat().st_size for worker in witnesses}

    def is_noticed():
        return any(line in worker.logged_since(start) for worker, start in starts.items())

    others = only_from and getattr(run, only_from).addresses
    with _cut(run, {victim.host.address}, way, others) as dropped:
        # Another fault may cause the same lines, so the cut also outlasts the worker's timeouts.
        time.sleep(run.settings.kafka_session_timeout + 0.5)
        return within(_NOTICE_SECONDS / 3, is_noticed, pause=0.1) and dropped()


_LED = {
    "a partition's leader": lambda settings: settings.kafka_topic,
    "the journal's leader": lambda settings: settings.journal_topic,
    "the list topic's leader": lambda settings: settings.kafka_list_topic,
    "the coordinator": lambda _: OFFSETS,
}
_WAYS = DEAF, MUTE, BOTH

KAFKA_CUTS = {
    **{
        f"{role} {way}": partial(cut_broker, topic=topic, way=way)
        for role, topic in _LED.items()
        for way in _WAYS
    },
    **{
        f"{role} cut off from the other brokers": partial(
            cut_broker, topic=topic, way=BOTH, only_from_brokers=True
        )
        for role, topic in _LED.items()
    },
    "a broker cut off while a topic is created": create_topic_without_a_broker,
}
REDIS_CUTS = {
    **{f"the master {way}": partial(cut_master, way=way) for way in _WAYS},
    **{
        f"split brain{stale}{guard}": partial(
            split_brain, is_guarded=not guard, stale_sentinels=int(bool(stale))
        )
        for stale in ("", " with a Sentinel on each side")
        for guard in ("", ", and no min-replicas-to-write")
    },
    "a replica and a Sentinel cut off": cut_replica_and_sentinel,
}
WORKER_CUTS = {
    **{f"a worker {way}": partial(cut_worker, way=way) for way in _WAYS},
    **{
        f"a worker {way} ({name} only)": partial(cut_worker, way=way, only_from=servers)
        for name, servers in {"Kafka": "kafka", "Redis": "redises"}.items()
        for way in _WAYS
    },
}
