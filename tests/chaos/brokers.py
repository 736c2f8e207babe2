"""Three Kafka brokers, each on its own host, which are also the controllers."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from operator import itemgetter

from aiokafka.conn import create_conn
from aiokafka.errors import KafkaError

from chaos.waiting import until
from headrace_cli.servers import LocalKafka
from headrace_cli.servers.process import ServerProcess
from headrace_stream.kafka.topics import COMPACTED, DescribeTopic

PORT, CONTROLLER_PORT = 7121, 7122
OFFSETS = "__consumer_offsets"
"""It has one partition, whose leader coordinates every group."""
PROPERTIES = {
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "broker.session.timeout.ms": 2000,
    "controller.quorum.election.timeout.ms": 750,
    "controller.quorum.fetch.timeout.ms": 1500,
    "controller.quorum.request.timeout.ms": 1500,
    "leader.imbalance.check.interval.seconds": 20,
    "replica.fetch.backoff.ms": 200,
    "replica.lag.time.max.ms": 4000,
    "replica.socket.timeout.ms": 2000,
    "request.timeout.ms": 2000,
    "socket.connection.setup.timeout.max.ms": 1000,
    "socket.connection.setup.timeout.ms": 1000,
}


class Broker(LocalKafka):
    def __init__(self, hosts, number):
        self.host, self.number, address = hosts[number], number, hosts[number].address
        voters = (f"{at}@{host.address}:{CONTROLLER_PORT}" for at, host in enumerate(hosts))
        own = {
            "node.id": number,
            "controller.quorum.voters": ",".join(voters),
            "listeners": f"PLAINTEXT://{address}:{PORT},CONTROLLER://{address}:{CONTROLLER_PORT}",
            "advertised.listeners": f"PLAINTEXT://{address}:{PORT}",
        }
        super().__init__(PROPERTIES | own)
        self.bootstrap = f"{address}:{PORT}"

    def command(self):
        return [*self.host.enter, *super().command()]

    def view(self, topic):
        """The brokers that this one takes to be alive, and the topic's partitions."""

        async def ask():
            with closing(await create_conn(self.host.address, PORT, request_timeout_ms=3000)) as to:
                return (await to.send(DescribeTopic(topic))).to_object()

        with suppress(OSError, KafkaError):
            answer = asyncio.run(ask())
            partitions = sorted(answer["topics"][0]["partitions"], key=itemgetter("partition"))
            return {each["node_id"] for each in answer["brokers"]}, partitions
        return set(), []


class Brokers(ExitStack):
    def __init__(self, network):
        super().__init__()
        hosts = [network.add_host() for _ in range(3)]
        self.all = [Broker(hosts, number) for number in range(3)]
        self.addresses = {host.address for host in hosts}
        self.bootstrap = ",".join(broker.bootstrap for broker in self.all)
        self.create_topic = self.all[0].create_topic

    def __enter__(self):
        with ExitStack() as stack, ThreadPoolExecutor(3) as threads:
            for broker in self.all:
                stack.callback(broker.close)
                broker.cluster_id = self.all[0].cluster_id
            list(threads.map(ServerProcess.start, self.all))  # None serves without the others.
            self.create_topic(OFFSETS, 1, COMPACTED)
            self.push(stack.pop_all())
        return self

    def leaders(self, topic):
        """Of each partition, once every replica of the topic is in step."""

        def whole():
            views = [broker.view(topic) for broker in self.all]
            alive, partitions = views[0]
            is_agreed = len(alive) == 3 == views.count(views[0])
            return is_agreed and all(len(each["isr"]) == 3 for each in partitions) and partitions

        found = until(whole, f"three replicas of {topic}", pause=0.25)
        return [self.all[partition["leader"]] for partition in found]
