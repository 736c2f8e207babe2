"""Each service's own command, environment and health check, from the compose file."""

import json
import signal
import stat
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest
import redis
import urllib3

from deploy.stack import BIN, Stack


@pytest.mark.slow
def test_the_composed_services_turn_a_click_on_the_host_into_a_list(services, tmp_path):
    with ExitStack() as exits:
        stack = Stack(services, tmp_path, exits)
        for name in "kafka", "redis", "worker", "api", "refit":
            assert not stack.healthy(name)
        built = [name for name, service in services.items() if "build" in service]
        for name in sorted(built, key=lambda name: name == "traffic"):
            stack.up(name)

        def call(route, key=None):
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            url = f"http://{stack.published('api')}/v1/{route}"
            return urllib3.request("GET", url, headers=headers, timeout=120)

        keys_file = Path(stack.environment("api")["HEADRACE_CONFIG"])
        keys = tomllib.loads(keys_file.read_text())
        read, write = keys["api_read_key"], keys["api_write_key"]
        assert stat.S_IMODE(keys_file.stat().st_mode) == 0o600
        assert [call("status", key).status for key in (None, read, write)] == [401, 403, 200]

        store = redis.Redis.from_url(stack.environment("worker")["HEADRACE_REDIS_URL"])
        wanted = {"appendonly": "yes", "maxmemory-policy": "noeviction"}
        assert store.config_get(*wanted) == wanted

        # The demo's shop opens, and its shoppers' clicks pass through the API and Kafka.
        stack.wait(lambda: call("trending", read).json()["generation"] == 1)
        stack.wait(lambda: store.keys("headrace:{0}:list:shopper-*"))

        (tmp_path / "click.csv").write_text("user,item\nann,sku-2\n")
        produce = ["produce", "click.csv", "--kafka-bootstrap", stack.published("kafka")]
        assert stack.run("redis", [BIN / "headrace", *produce]).returncode == 0
        stored = json.loads(stack.wait(lambda: store.get("headrace:{0}:list:ann")))
        for answer in stored, call("users/ann/recommendations", read).json():
            items = [entry["item"] for entry in answer["items"]]
            assert answer["source"] == "personal"
            assert "sku-10" in items and "sku-2" not in items  # The sleeping bag after the tent.

        for name in "worker", "api":  # Where Prometheus looks.
            scrape = urllib3.request("GET", f"http://{stack.address(name, 9464)}/metrics")
            assert b"headrace_generation " in scrape.data

        # Every `up` runs the setup again.
        assert stack.run("setup", stack.command("setup")).returncode == 0
        assert tomllib.loads(keys_file.read_text()) == keys

        assert "next refit" in stack.running["refit"].log_tail() and stack.healthy("refit")
        for name in "traffic", "refit", "worker", "api":
            assert stack.running[name].running, stack.logs()
            stack.running[name].send_signal(signal.SIGTERM)
        assert {stack.running[name].exit_status() for name in built} == {0}, stack.logs()
        assert write not in stack.logs()
