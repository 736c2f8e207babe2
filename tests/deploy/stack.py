"""The compose file on a container engine, apart from any stack of your own."""

import json
import os
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

from deploy.engine import ENGINE, PODMAN, ROOT, build, engine, is_stand_in, run, wait
from headrace_cli.servers import free_port
from headrace_cli.servers.install import conda_program

PROJECT = IMAGE = "headrace-check"
OF_PROJECT = "--filter", f"label=com.docker.compose.project={PROJECT}"


class Stack:
    def __init__(self, folder, environment):
        """Compose runs in `folder`, so that it finds no developer's .env."""
        self.ports = {name: free_port() for name in ("api", "grafana", "kafka", "prometheus")}
        lines = [f"{name.upper()}_PORT={port}" for name, port in self.ports.items()]
        lines.append("NUMBA_DUMP_IR=1")  # A kernel that is compiled shows in the log.
        (folder / ".env").write_text("\n".join(lines))
        (folder / "infra").symlink_to(ROOT / "infra")
        self._environment = environment
        self._command = [conda_program("docker-compose", "docker-compose"), "--profile", "demo"]
        self._command += ["--project-name", PROJECT, "--project-directory", folder]
        self._command += ["--file", ROOT / "docker-compose.yml"]
        self.services = json.loads(self.compose("config", "--format", "json"))["services"]
        built = {name: {"image": IMAGE} for name, each in self.services.items() if "build" in each}
        (folder / "image.json").write_text(json.dumps({"services": built}))
        self._command += ["--file", folder / "image.json"]

        images = [each["image"] for each in self.services.values() if "build" not in each]
        if stand_ins := list(filter(is_stand_in, images)):
            print(f"Grafana is left out, and these are stand-ins: {', '.join(stand_ins)}")
            del self.services["grafana"]

    def compose(self, *words, **options):
        return run(*self._command, *words, env=self._environment, **options)

    def up(self, *services):
        self.compose("up", "--no-build", "--wait", "--wait-timeout", "300", *services)

    def containers(self):
        ids = engine("ps", "--all", "--quiet", *OF_PROJECT).split()
        return json.loads(engine("container", "inspect", *ids))


@contextmanager
def built_stack(folder):
    """Nothing is started yet. Leaving removes the containers and their data."""
    arch = engine("info", "--format={{.Host.Arch}}").strip() if PODMAN else None
    build(IMAGE, ROOT, *([f"--build-arg=TARGETARCH={arch}"] if arch else []))  # For podman 4.
    with ExitStack() as exits:
        environment = {name: text for name, text in os.environ.items() if name != "WORKERS"}
        if PODMAN:
            socket = folder / "podman.sock"
            exits.enter_context(in_background(ENGINE, "system", "service", "-t0", f"unix:{socket}"))
            wait(socket.exists)
            environment["DOCKER_HOST"] = f"unix://{socket}"
            if not Path("/run/systemd/system").exists():
                exits.enter_context(health_checks())
        stack = Stack(folder, environment)
        exits.callback(stack.compose, "down", "--volumes")
        exits.callback(lambda: (folder / "stack.log").write_text(stack.compose("logs")))
        print(f"The containers' logs will be in {folder}")
        yield stack


@contextmanager
def in_background(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def health_checks():
    """Podman leaves the timing of health checks to systemd. This does it where there is none."""
    stop = threading.Event()

    def check():
        while not stop.wait(2):
            for each in engine("ps", "--quiet", *OF_PROJECT, "--filter", "health=starting").split():
                engine("healthcheck", "run", each, check=False)

    thread = threading.Thread(target=check)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
