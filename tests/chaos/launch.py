"""The product's worker or refit, with a trap before each step. The product itself has no hooks.

    python -m chaos.launch worker|refit FIRED_FILE [FLAW...]

A line on stdin, such as `kill rank`, sets one trap, and an empty line clears it. A trap that
springs is first written to FIRED_FILE.
"""

import os
import pkgutil
import signal
import sys
import threading
import time
from pathlib import Path

import redis
import structlog

from headrace.errors import HeadraceError, Outage
from headrace.store.redis.session import Session

WORKER_STEPS = {
    "append": "headrace.store.histories.append:PendingBlocks.blocks",
    "learn": "headrace.store.generations.trail:Trail.add",
    "rank": "headrace.engine:Engine.ranking",
    "publish": "headrace.store.lists.lists:StoredLists.publish",
    "announce": "headrace_stream.kafka.list_topic:ListTopic.mirror",
    "watermark": "headrace_stream.monitoring.monitor:WorkerMonitor.record_waits",
    "commit": "headrace_stream.kafka.unpacking:BoundedConsumer.commit",
}
REFIT_STEPS = {
    "read": "headrace.store.users.histories:StoredHistories.for_refit",
    "fit": "headrace_batch.gate.candidate:Candidate.run",
    "gate": "headrace.store.generations.manifest:Generations.manifest",
    "write": "headrace.store.generations.manifest:Generations.write",
    "promote": "headrace.store.generations.manifest:Generations.promote",
    "record": "headrace.store.generations.refit_lock:Refits.record_end",
}
REFIT_PAUSE_SECONDS = 3


class Traps:
    def __init__(self, fired):
        self.fired, self.order, self.doomed_thread = fired, [], None

    def listen(self):
        for line in os.fdopen(0, closefd=False):  # Blocked in sys.stdin, it would abort the exit.
            self.order = line.split()
        os._exit(1)  # The run has ended.

    def lay(self, steps):
        for step, target in steps.items():
            self._lay(step, *target.rsplit(".", 1))
        send = Session.send

        def send_and_lose_the_reply(session, *commands):
            send(session, *commands)
            if self.doomed_thread == threading.get_ident() and commands[0][0] == "EVAL":
                self.doomed_thread = None
                session._connection.can_read(timeout=2)
                raise redis.ConnectionError("the reply was lost")

        Session.send = send_and_lose_the_reply

    def _lay(self, step, owner, name):
        owner = pkgutil.resolve_name(owner)
        original = getattr(owner, name)

        def trapped(*arguments, **named):
            is_idle = step == "append" and not len(arguments[1])
            if self.order[1:] == [step] and not is_idle:
                self._spring()
            return original(*arguments, **named)

        setattr(owner, name, trapped)

    def _spring(self):
        (action, step), self.order = self.order, []
        with self.fired.open("a") as file:
            print(action, step, file=file)
        if action == "lose":
            self.doomed_thread = threading.get_ident()
        else:
            signal.raise_signal(signal.SIGKILL if action == "kill" else signal.SIGSTOP)


def commit_early():
    from headrace_stream.kafka.consumer import GroupConsumer

    take = GroupConsumer.take

    async def take_and_commit(consumer, most):
        if batch := await take(consumer, most):
            consumer.commit_soon(batch)
            await consumer._commit()
            if consumer._committed != batch.stops != {}:
                raise Outage("the early commit was refused")
        return batch

    GroupConsumer.take = take_and_commit


def trust_commits():
    from headrace_stream.worker.offsets import Offsets

    Offsets._start = lambda _, partition, bounds: bounds.committed or bounds.earliest


def ignore_journal():
    from headrace.store import journal

    journal.KINDS.clear()


FLAWS = {
    "ignore-journal": ignore_journal,
    "commit-early": commit_early,
    "trust-commits": trust_commits,
}


def refit_again_and_again(traps):
    """The first refit is left to finish, so that generations keep coming."""
    from headrace.settings.loading import load_settings
    from headrace.store.generations import refit_lock as refits
    from headrace.store.store import Store
    from headrace.training import recipe as fitting
    from headrace_batch.refit import refit

    fitting.EXAMPLES, refits.LOCK_SECONDS = 3000, 8
    settings, laid, seconds = load_settings(), False, 0
    while True:
        time.sleep(max(REFIT_PAUSE_SECONDS, 3 * seconds))  # It would take a whole core otherwise.
        started, seconds = time.process_time(), 0
        try:
            with Store.open(settings) as store:
                refit(store, settings)
        except HeadraceError as error:
            structlog.get_logger().warning("the refit failed", reason=str(error))
            continue
        seconds = time.process_time() - started
        if not laid:
            traps.lay(REFIT_STEPS)
            laid = True


def main(role, fired, *flaws):
    traps = Traps(Path(fired))
    threading.Thread(target=traps.listen, daemon=True).start()
    if role == "refit":
        refit_again_and_again(traps)
    from headrace_cli.main import main as command
    from headrace_stream.worker import step

    for flaw in flaws:
        FLAWS[flaw]()
    warm = step.warm_kernels

    def warm_then_lay(*arguments):
        warm(*arguments)
        step.warm_kernels = warm
        traps.lay(WORKER_STEPS)

    step.warm_kernels, sys.argv[1:] = warm_then_lay, ["worker"]
    command()


if __name__ == "__main__":
    main(*sys.argv[1:])
