"""Hosts that are network namespaces, and a router between them that can drop packets.

The run itself is the router, in a namespace of its own, so the machine's network is never touched.
No namespace has a name: each ends with its last process.
"""

import itertools
import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

ROUTER = "192.0.2.1"
"""The address of the run's own process, and so of the API and of all that sends events."""


class Host(NamedTuple):
    address: str
    enter: list[str]
    """Runs the command that follows it on this host."""


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"] and not _is_loopback_up()


def _is_loopback_up():
    return bool(_run("ip", "link", "show", "up"))


def start_again_isolated():
    as_root = ["--map-root-user"] if os.geteuid() else []
    os.execvp("unshare", ["unshare", "--net", *as_root, sys.executable, *sys.orig_argv[1:]])


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        if not is_isolated():
            raise RuntimeError("a Network needs a new network namespace")
        self._numbers, self._cuts, self.addresses = itertools.count(2), itertools.count(), {ROUTER}
        _run("ip", "-batch", "-", given=f"link set lo up\naddress add {ROUTER} dev lo")
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")

    def add_host(self):
        number, pipe = next(self._numbers), subprocess.PIPE
        holding = ["unshare", "--net", "sh", "-c", "echo; read -r _"]
        holder = self.enter_context(subprocess.Popen(holding, stdin=pipe, stdout=pipe))
        holder.stdout.readline()
        host = Host(f"192.0.2.{number}", ["nsenter", "--net", "--target", str(holder.pid)])
        here = [
            f"link add name host{number} type veth peer name eth0 netns {holder.pid}",
            f"address add {ROUTER} peer {host.address} dev host{number}",
            f"link set host{number} up",
        ]
        there = [
            "link set lo up",
            f"address add {host.address} peer {ROUTER} dev eth0",
            "link set eth0 up",
            f"route add default via {ROUTER}",
        ]
        _run("ip", "-batch", "-", given="\n".join(here))
        _run(*host.enter, "ip", "-batch", "-", given="\n".join(there))
        self.addresses.add(host.address)
        return host

    @contextmanager
    def cut(self, *flows):
        """Silently drops each flow, a pair of sets of addresses. Gives a counter of the drops."""
        table = f"cut{next(self._cuts)}"
        rules = "".join(
            f"ip saddr {{ {','.join(senders)} }} ip daddr {{ {','.join(receivers)} }} counter drop;"
            for senders, receivers in flows
        )
        chains = "".join(
            f"chain {hook} {{ type filter hook {hook} priority 0; {rules} }};"
            for hook in ("prerouting", "output")
        )
        _run("nft", f"table ip {table} {{ {chains} }}")
        try:
            yield lambda: _dropped(table)
        finally:
            _run("nft", f"delete table ip {table}")


def _dropped(table):
    entries = json.loads(_run("nft", "--json", f"list table ip {table}"))["nftables"]
    parts = (part for entry in entries for part in entry.get("rule", {}).get("expr", ()))
    return sum(part["counter"]["packets"] for part in parts if "counter" in part)


def _run(*command, given=""):
    return subprocess.check_output(command, input=given, text=True)
