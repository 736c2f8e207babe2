"""Prometheus' programs, and what the repository gives them."""

import json
import os
import subprocess
import urllib.parse
import urllib.request
from functools import cache
from pathlib import Path

import yaml

from headrace_cli.servers.process import HOST, ServerProcess

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "infra/prometheus/prometheus.yml"
RULES = CONFIG.with_name("rules.yml")


@cache
def programs():
    installer = Path(__file__).with_name("install-prometheus.sh")
    return Path(subprocess.check_output(["sh", installer], text=True).strip())


def promtool(*arguments, text=None):
    """Gives whether it passed, and what it printed."""
    command = [programs() / "promtool", *arguments]
    thrifty = os.environ | {"GOGC": "800"}  # Or collecting garbage takes much of its time.
    done = subprocess.run(command, input=text, capture_output=True, text=True, env=thrifty)
    return done.returncode == 0, done.stdout + done.stderr


def rules():
    return [
        rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]
    ]


def fetch(port, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{HOST}:{port}{path}", timeout=60) as answer:
        return answer.read().decode()


class LocalPrometheus(ServerProcess):
    """The committed configuration, but quick, and with each job's ports in place of DNS."""

    name = "Prometheus"
    ready_line = "Server is ready to receive web requests"

    def __init__(self, ports):
        self._program = programs() / "prometheus"
        super().__init__()
        self._ports = ports

    def command(self):
        config = yaml.safe_load(CONFIG.read_text())
        config["global"] = dict.fromkeys(["scrape_interval", "evaluation_interval"], "1s")
        for job in config["scrape_configs"]:
            del job["dns_sd_configs"]
            targets = [f"{HOST}:{port}" for port in self._ports[job["job_name"]]]
            job["static_configs"] = [{"targets": targets}]
        (self.directory / CONFIG.name).write_text(yaml.safe_dump(config))
        (self.directory / RULES.name).write_text(RULES.read_text())
        address = f"--web.listen-address={HOST}:{self.port}"
        data = "--storage.tsdb.path=data"  # Debian's default is under /var/lib.
        return [self._program, f"--config.file={CONFIG.name}", address, data]

    def ask(self, path, **parameters):
        answer = fetch(self.port, f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
        return json.loads(answer)["data"]

    def values(self, query):
        found = self.ask("query", query=query)
        if found["resultType"] == "scalar":
            return [float(found["result"][1])]
        return [float(series["value"][1]) for series in found["result"]]
