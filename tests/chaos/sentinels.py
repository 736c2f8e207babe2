"""A Redis master, two replicas and three Sentinels, each on its own host."""

from collections import Counter
from contextlib import ExitStack, suppress

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from chaos.redises import SERVICE
from chaos.waiting import until
from headrace_cli.servers import LocalRedis

PORT = 7123
_PERIODS_MS = {"INFO": 300, "PING": 200, "ASK": 200, "PUBLISH": 200, "TILT": 1000}


class HostedRedis(LocalRedis):
    def __init__(self, host, lines):
        super().__init__()
        self.host, self._config = host, self.directory / "redis.conf"
        own = [f"bind {host.address}", f"port {PORT}", "protected-mode no"]
        self._config.write_text("\n".join([*own, *lines, ""]))
        once = {"retry": Retry(NoBackoff(), 0), "socket_timeout": 3, "socket_connect_timeout": 3}
        self.client = redis.Redis(host.address, PORT, protocol=2, client_name="chaos", **once)

    def command(self):
        return [*self.host.enter, self._program, self._config, *self.arguments]

    def close(self):
        self.client.close()
        super().close()


class HostedSentinel(HostedRedis):
    ready_line = "+monitor"

    def __init__(self, host, master):
        lines = [
            f"sentinel monitor {SERVICE} {master.address} {PORT} 2",
            f"sentinel down-after-milliseconds {SERVICE} 1200",
            f"sentinel failover-timeout {SERVICE} 2000",
        ]
        super().__init__(host, lines)
        self.arguments = ["--sentinel"]

    def start(self):
        super().start()
        periods = {f"{name}-PERIOD": ms for name, ms in _PERIODS_MS.items()}
        for pair in (periods | {"MIN-LINK-RECONNECT-PERIOD": 1000}).items():
            self.client.execute_command("SENTINEL", "DEBUG", *pair)

    def named(self):
        """The address of the master, if it answers."""
        with suppress(redis.RedisError):
            return self.client.sentinel_master(SERVICE)["ip"]


class Sentinels(ExitStack):
    """The Sentinels decide by themselves, so a slow machine brings more failovers."""

    def __init__(self, network):
        super().__init__()
        self._hosts = [network.add_host() for _ in range(6)]
        self.addresses = {host.address for host in self._hosts}
        places = ",".join(f"{host.address}:{PORT}" for host in self._hosts[3:])
        self.url = f"redis+sentinel://{places}/{SERVICE}/0"

    def __enter__(self):
        first, self.nodes = self._hosts[0], {}
        lines = [
            'save ""',
            "min-replicas-to-write 1",
            "min-replicas-max-lag 2",
            "rdbcompression no",
            "repl-diskless-sync-delay 0",
        ]
        with ExitStack() as stack:
            for host in self._hosts[:3]:
                under = [f"replicaof {first.address} {PORT}"] if self.nodes else []
                self.nodes[host.address] = stack.enter_context(HostedRedis(host, lines + under))
            self.sentinels = [
                stack.enter_context(HostedSentinel(host, first)) for host in self._hosts[3:]
            ]
            self.settled_master()
            self.push(stack.pop_all())
        return self

    def settled_master(self):
        """Once both replicas follow it, and every Sentinel knows them all."""
        return until(self._settled, "Redis to settle", pause=0.2)

    def _settled(self):
        with suppress(redis.RedisError):
            views = [each.client.sentinel_master(SERVICE) for each in self.sentinels]
            known = Counter(
                (each["ip"], each["flags"], each["num-slaves"], each["num-other-sentinels"])
                for each in views
            )
            address = views[0]["ip"]
            replicas = (node for at, node in self.nodes.items() if at != address)
            links = [node.client.info("replication") for node in replicas]
            follow = all(
                (link.get("master_host"), link.get("master_link_status")) == (address, "up")
                for link in links
            )
            return follow and known[address, "master", 2, 2] == 3 and self.nodes[address]
