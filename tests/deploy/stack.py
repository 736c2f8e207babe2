"""The compose file's services as local processes, with addresses and volumes moved."""

import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from headrace_cli.servers import LocalKafka, free_port
from headrace_cli.servers.install import redis_program
from headrace_cli.servers.process import HOST, ServerProcess

BIN = Path(sys.executable).parent


class Stack:
    def __init__(self, services, folder, exits):
        self.services, self.running = services, {}
        self._folder, self._exits = folder, exits
        self._ports = defaultdict(free_port)

    def address(self, name, port):
        return f"{HOST}:{self._ports[name, int(port)]}"

    def published(self, name):
        """Where a program on the host finds the service."""
        (port,) = self.services[name]["ports"]
        return self.address(name, port["target"])

    def localize(self, name, text):
        """`text`, as the service `name` means it."""
        hosts = "|".join([*self.services, r"127\.0\.0\.1", "(?<=//)"])

        def moved(found):
            return self.address(found[1] if found[1] in self.services else name, found[2])

        text = re.sub(rf"({hosts}):(\d+)", moved, text.replace("0.0.0.0", HOST))
        text = re.sub(
            rf"(?<=/dev/tcp/)({hosts})/(\d+)", lambda at: moved(at).replace(":", "/"), text
        )
        for volume in self.services[name].get("volumes", ()):
            (self._folder / volume["source"]).mkdir(exist_ok=True)
            text = text.replace(volume["target"], str(self._folder / volume["source"]))
        return text

    def environment(self, name):
        own = {
            variable: str(self._ports[name, int(text)])
            if variable.endswith("_PORT")
            else self.localize(name, text)
            for variable, text in self.services[name].get("environment", {}).items()
        }
        around = {key: text for key, text in os.environ.items() if not key.startswith("HEADRACE_")}
        path = os.pathsep.join(map(str, [BIN, redis_program().parent, os.environ["PATH"]]))
        return around | {"PATH": path} | own

    def command(self, name):
        words = [self.localize(name, word) for word in self.services[name]["command"]]
        if name == "redis":
            port = self._ports[name, 6379]
            return [redis_program(), *words[1:], "--bind", HOST, "--port", str(port)]
        return [BIN / "headrace", *words]

    def run(self, name, command):
        environment = self.environment(name)
        return subprocess.run(command, env=environment, cwd=self._folder, capture_output=True)

    def healthy(self, name):
        form, *words = self.services[name]["healthcheck"]["test"]
        assert form == "CMD"
        return self.run(name, [self.localize(name, word) for word in words]).returncode == 0

    def up(self, name):
        """Starts a service once those that it depends on are as it wants them."""
        if name in self.running:
            return
        needs = self.services[name].get("depends_on", {})
        for other in needs:
            self.up(other)
        for other, need in needs.items():
            if need["condition"] == "service_healthy":
                self.wait(lambda other=other: self.healthy(other))
            else:
                assert self.running[other].exit_status() == 0, self.logs()
        self.running[name] = self._exits.enter_context(Service(self, name))

    def wait(self, condition):
        deadline = time.monotonic() + 240  # Kernels may have to be compiled.
        while not (result := condition()):
            ended = {name for name, service in self.running.items() if not service.running}
            assert ended <= {"setup"} and time.monotonic() < deadline, self.logs()
            time.sleep(0.3)
        return result

    def logs(self):
        return "\n".join(f"== {name}\n{each.log_tail()}" for name, each in self.running.items())


class Service(ServerProcess):
    def __init__(self, stack, name):
        self.name, self._stack, self.environment = name, stack, stack.environment(name)
        super().__init__()

    def command(self):
        if self.name != "kafka":
            return self._stack.command(self.name)
        # The image turns each KAFKA_A_B into the property a.b, formats the disk and starts.
        kafka = self._stack._exits.enter_context(closing(LocalKafka()))
        kafka.properties = {
            variable.removeprefix("KAFKA_").lower().replace("_", "."): text
            for variable, text in self.environment.items()
            if variable in self._stack.services["kafka"]["environment"]
        }
        return kafka.command()

    def ready(self):
        return True  # That is for the health checks to say.

    def exit_status(self):
        return self._process.wait(120)
