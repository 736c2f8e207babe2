"""A local Apache Kafka: one node in KRaft mode, both broker and controller."""

import asyncio
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from secrets import token_hex

from aiokafka import AIOKafkaConsumer, TopicPartition

from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace_cli.servers.install import java_program, kafka_jars
from headrace_cli.servers.process import HOST, ServerProcess, free_port
from headrace_stream.kafka.topics import Topics

JAVA_OPTIONS = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
ONE_SMALL_NODE: dict[str, object] = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "log.dirs": "data",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.cleaner.backoff.ms": 1000,
    # Replayed logs carry old times, which the default of seven days would delete at once.
    "log.retention.ms": -1,
    # After a crash the broker waits this long for its former self to time out.
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 250,
}


class LocalKafka(ServerProcess):
    """`bootstrap` is always a plaintext listener.

    `properties` win over the defaults. `listeners` adds a listener for each security protocol
    named (`SSL`, `SASL_PLAINTEXT`, `SASL_SSL`), found at `addresses[protocol]`.
    `format_arguments` go to `kafka-storage format`, such as `--add-scram`.
    """

    name = "Kafka"
    ready_line = "Kafka Server started"

    def __init__(
        self,
        properties: Mapping[str, object] | None = None,
        listeners: Sequence[str] = (),
        format_arguments: Sequence[str] = (),
    ) -> None:
        self._java: list[str | Path] = [java_program(), *JAVA_OPTIONS, "-cp", kafka_jars() / "*"]
        super().__init__()
        self._format_arguments = format_arguments
        self.cluster_id = token_hex(11)[:21] + "A"  # 128 bits in base64
        self.bootstrap = f"{HOST}:{self.port}"
        self.addresses = {"PLAINTEXT": self.bootstrap}
        self.addresses |= {protocol: f"{HOST}:{free_port()}" for protocol in listeners}
        controller = f"{HOST}:{free_port()}"
        advertised = ",".join(f"{name}://{address}" for name, address in self.addresses.items())
        self.properties: dict[str, object] = {
            **ONE_SMALL_NODE,
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"{advertised},CONTROLLER://{controller}",
            "advertised.listeners": advertised,
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in self.addresses)]
            ),
            **(properties or {}),
        }

    def start(self) -> None:
        first_time = not (self.directory / "data").exists()
        super().start()
        if first_time:
            # Left to the broker, the first consumer group would wait for it and log an error.
            partitions = int(str(self.properties["offsets.topic.num.partitions"]))
            self.create_topic("__consumer_offsets", partitions, {"cleanup.policy": "compact"})

    def command(self) -> list[str | Path]:
        config = self.directory / "server.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in self.properties.items()))
        if not (self.directory / "data").exists():
            self._format(config)
        return [*self._java, f"-Djava.io.tmpdir={self.directory}", "kafka.Kafka", config]

    def _format(self, config: Path) -> None:
        tool = ["kafka.tools.StorageTool", "format", "-t", self.cluster_id, "-c", str(config)]
        done = subprocess.run(
            [*self._java, *tool, *self._format_arguments],
            cwd=self.directory,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise HeadraceError(f"the local Kafka did not start:\n{done.stderr[-2000:]}")

    def create_topic(
        self, name: str, partitions: int = 1, config: Mapping[str, str] | None = None
    ) -> None:
        """Returns when every partition serves. May be called inside a running event loop."""
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, self._create(name, partitions, config or {})).result()

    async def _create(self, name: str, partitions: int, config: Mapping[str, str]) -> None:
        with closing(Topics(Settings(kafka_bootstrap=self.bootstrap))) as topics:
            await topics.ensure(name, config, partitions)
        async with AIOKafkaConsumer(bootstrap_servers=self.bootstrap) as consumer:
            await consumer.end_offsets([TopicPartition(name, p) for p in range(partitions)])
