"""A Redis master, its replica and a Sentinel, on loopback."""

import signal
from contextlib import ExitStack, suppress

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from chaos.waiting import until
from headrace_cli.servers import LocalRedis
from headrace_cli.servers.process import HOST

SERVICE = "headrace"
_PATIENT_MS, _QUICK_MS = 600_000, 1500


class Node(LocalRedis):
    def __init__(self, *arguments):
        super().__init__("--repl-diskless-sync-delay", "0", *arguments)
        self.client = redis.Redis(
            HOST, self.port, protocol=2, retry=Retry(NoBackoff(), 0), socket_timeout=60
        )
        self._own = list(self.arguments)

    def start_under(self, master):
        self.arguments = [*self._own, *(["--replicaof", HOST, str(master.port)] if master else [])]
        self.start()

    def close(self):
        self.client.close()
        super().close()


class SentinelNode(Node):
    ready_line = "+monitor"

    def __init__(self, master, lines=()):
        super().__init__()
        self.arguments = []
        self._config = self.directory / "sentinel.conf"
        watch = f"sentinel monitor {SERVICE} {HOST} {master.port} 1"
        patience = f"sentinel down-after-milliseconds {SERVICE} {_PATIENT_MS}"
        retry = f"sentinel failover-timeout {SERVICE} 3000"
        self._config.write_text("\n".join([watch, patience, retry, *lines, ""]))

    def command(self):
        listening = ["--bind", HOST, "--port", str(self.port)]
        return [self._program, self._config, "--sentinel", *listening, *self.arguments]


class Redises(ExitStack):
    """Sentinel fails over only when `fail_over` asks, however slow the machine is."""

    def __enter__(self):
        with ExitStack() as stack:
            self.master = stack.enter_context(Node())
            self.replica = Node()
            stack.callback(self.replica.close)
            self.replica.start_under(self.master)
            until(self._linked, "the replica")
            self.sentinel = stack.enter_context(SentinelNode(self.master))
            self.push(stack.pop_all())
        self.url = f"redis+sentinel://{HOST}:{self.sentinel.port}/{SERVICE}/0"
        return self

    def save(self):
        def saved():
            with suppress(redis.ResponseError):  # It is sending a snapshot to the replica.
                return self.master.client.save()

        until(saved, "a snapshot")

    def restart(self):
        """From whatever the master saved last."""
        self.master.kill()
        self.master.start_under(None)

    def lose(self):
        """The master comes back with nothing, and its replica follows."""
        self.master.kill()
        (self.master.directory / "dump.rdb").unlink(missing_ok=True)
        self.master.start_under(None)

    def fail_over(self, meanwhile):
        """Cuts the replica off, calls `meanwhile`, and kills the master."""
        master, replica, sentinel = self.master, self.replica, self.sentinel.client
        until(lambda: self._linked() and sentinel.sentinel_slaves(SERVICE), "the replica")
        replica.send_signal(signal.SIGSTOP)
        master.client.client_kill_filter(_type="replica")
        meanwhile()
        master.kill()
        replica.send_signal(signal.SIGCONT)
        sentinel.sentinel_set(SERVICE, "down-after-milliseconds", _QUICK_MS)
        until(lambda: sentinel.sentinel_master(SERVICE)["port"] == replica.port, "the failover")
        sentinel.sentinel_set(SERVICE, "down-after-milliseconds", _PATIENT_MS)
        self.master, self.replica = replica, master
        self.replica.start_under(self.master)

    def _linked(self):
        return self.replica.client.info("replication")["master_link_status"] == "up"
