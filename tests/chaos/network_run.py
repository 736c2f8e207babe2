"""A run on a broken network, in which Kafka, Redis and a worker each have a fault at once."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import ClassVar

from chaos.brokers import Brokers
from chaos.cuts import KAFKA_CUTS, REDIS_CUTS, WORKER_CUTS
from chaos.faults import moves_on
from chaos.network import Network
from chaos.run import Run
from chaos.sentinels import Sentinels
from chaos.waiting import until
from headrace.store.serving.loaded_engine import LoadedEngine

_HARMS = "stalls", "replaced masters in use", "topics short of replicas", "models damaged"


class NetworkRun(Run):
    faults: ClassVar = KAFKA_CUTS | REDIS_CUTS | WORKER_CUTS

    def __init__(self, network, kafka, directory, seed, rate):
        self.network, hosts = network, [network.add_host() for _ in range(3)]
        super().__init__(kafka, directory, seed, rate, redises=Sentinels(network), hosts=hosts)
        self.harm |= dict.fromkeys(_HARMS, 0)

    @staticmethod
    def schedule(seed):
        """Without end. For each fault of Kafka, two of Redis and two of workers come in turn."""
        shuffled = random.Random(seed)

        def dealt(names):
            while True:
                yield from shuffled.sample(list(names), len(names))

        kafka, redis, workers = map(dealt, (KAFKA_CUTS, REDIS_CUTS, WORKER_CUTS))
        while True:
            yield [next(kafka)], [next(redis), next(redis)], [next(workers), next(workers)]

    def play(self, lanes):
        """Begins once events flow again, so that no fault falls on an idle system."""

        def run_lane(names):
            time.sleep(self.random.uniform(0, 1.5))
            return [(name, self.count(name)) for name in names]

        until(lambda: moves_on(self), "the workers to recover")
        with ThreadPoolExecutor() as threads:
            return [each for lane in threads.map(run_lane, lanes) for each in lane]

    def finish(self):
        self.redises.settled_master()
        report = super().finish()
        report.harm["models damaged"] = int(LoadedEngine.load(self.store, self.settings).fell_back)
        return report


@contextmanager
def network_run(directory, seed, rate):
    with (
        Network() as network,
        Brokers(network) as kafka,
        NetworkRun(network, kafka, directory, seed, rate) as run,
    ):
        until(lambda: run.store.generations.manifest().served, "the first generation", 280)
        yield run
