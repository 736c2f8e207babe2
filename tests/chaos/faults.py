"""The faults. Each returns whether it really struck."""

import signal
import time
from contextlib import suppress
from functools import partial

from chaos.audit import published
from chaos.launch import WORKER_STEPS
from chaos.topics import add_partition
from chaos.waiting import within
from headrace.errors import Outage

_TRAP_SECONDS = 20


def spring(run, action, step):
    """Gives the worker in which the trap sprang, if it did."""
    worker = run.random.choice(run.crew.workers)
    before, told = len(worker.fired()), []

    def has_sprung():
        process = worker.process
        if len(worker.fired()) > before:
            return True
        if process not in told:  # The one that was told may have been dying already.
            told.append(process)
            worker.order(f"{action} {step}")
        return False

    return worker if within(_TRAP_SECONDS, has_sprung) else None


def freeze(run, step):
    """Past its session, so that it wakes with a batch that another worker has taken over."""
    if worker := spring(run, "freeze", step):
        time.sleep(run.settings.kafka_session_timeout + 1.5)
    return worker


def leave_and_join(run):
    process = run.random.choice(run.crew.workers).process
    process.terminate()
    return within(30, lambda: process.poll() is not None) and process.returncode == 0


def restart_broker(run):
    run.random.choice([run.kafka.kill, run.kafka.stop])()
    run.kafka.start()
    return True


def grow_topic(run):
    add_partition(run.settings, run.partitions)
    run.partitions += 1
    run.traffic.reconnect.set()
    return True


def replay_from_zero(run):
    return moves_on(run) and run.redises.master.client.delete(*run.store.server.keys.watermarks)


def moves_on(run, seconds=_TRAP_SECONDS):
    """Waits until workers have published more."""
    readings = []

    def has_risen():
        with suppress(Outage):
            readings.append(published(run.watched))
        return readings and readings[-1] > min(readings)

    return within(seconds, has_risen)


def restart_redis(run):
    run.redises.master.client.config_set("save", "3600 1")  # So that it saves as it stops.
    run.redises.master.stop()
    run.redises.restart()
    return True


def lose_redis(run):
    """Once there is an erasure to lose."""
    has_erased = within(3 * _TRAP_SECONDS, lambda: run.clerk.forgotten)
    run.redises.lose()
    return has_erased


def restore_snapshot(run):
    run.redises.save()
    lost_some = moves_on(run) and moves_on(run)
    run.redises.restart()
    return lost_some


def restore_mid_batch(run, step):
    """To a snapshot from before one worker's batch, while it is held, so it sees no outage."""
    run.redises.save()
    if worker := spring(run, "freeze", step):
        run.redises.restart()
    return worker


def fail_over(run):
    behind = []
    run.redises.fail_over(lambda: behind.append(moves_on(run)))
    return behind[0]


def fill_memory(run):
    client = run.redises.master.client

    def refusals():
        return client.info("errorstats").get("errorstat_OOM", {}).get("count", 0)

    before = refusals()
    client.config_set("maxmemory", 1)
    struck = within(_TRAP_SECONDS, lambda: refusals() > before + 5)
    client.config_set("maxmemory", 0)
    return struck


def stall_redis(run):
    """Past the workers' timeout: writes that they have given up on run when it wakes."""
    moves_on(run)
    run.redises.master.send_signal(signal.SIGSTOP)
    time.sleep(run.settings.redis_timeout_seconds + 0.5)
    run.redises.master.send_signal(signal.SIGCONT)
    return True


def flush_scripts(run):
    return moves_on(run) and run.redises.master.client.script_flush()


def drop_connections(run):
    return moves_on(run) and run.redises.master.client.client_kill_filter(_type="normal")


def damage_models(run):
    """The served generation and its checkpoint. A worker is then killed, and must load anew."""
    catalogue, client = run.store.generations.manifest(), run.redises.master.client
    saved = [saved for saved, number in catalogue.saved() if number == catalogue.served]
    for blob in (run.store.server.keys.blob + each.blob.id for each in saved):
        run.random.choice([client.delete, lambda key: client.hset(key, "1", "junk")])(blob)
    return saved and spring(run, "kill", "rank")


def _at_steps(name, fault, steps):
    return {f"{name} before {step}": partial(fault, step=step) for step in steps}


FAULTS = {
    **_at_steps("worker killed", partial(spring, action="kill"), WORKER_STEPS),
    **_at_steps("worker frozen", freeze, ["append", "publish", "commit"]),
    **_at_steps("Redis restored", restore_mid_batch, ["publish", "watermark"]),
    **{
        f"reply lost to {step}": partial(spring, action="lose", step=step)
        for step in ("append", "learn", "publish", "watermark")
    },
    "worker left and joined": leave_and_join,
    "broker restarted": restart_broker,
    "partition added": grow_topic,
    "Redis restarted": restart_redis,
    "Redis lost altogether": lose_redis,
    "Redis restored from a snapshot": restore_snapshot,
    "failover to a replica that is behind": fail_over,
    "Redis out of memory": fill_memory,
    "Redis stalled": stall_redis,
    "script cache flushed": flush_scripts,
    "connections dropped": drop_connections,
    "generation damaged": damage_models,
    "replay from offset zero": replay_from_zero,
}
