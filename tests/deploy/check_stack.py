"""`make stack`: the Compose stack with its demo profile. The checks share it, and run in order."""

import sys
import time
import tomllib
from subprocess import STDOUT, CalledProcessError

import pytest
import urllib3
import yaml

from deploy.engine import ROOT, engine, run, wait
from deploy.stack import IMAGE, built_stack
from headrace.client import Client

KEYS = "/var/lib/headrace/keys.toml"
TENT, SLEEPING_BAG = "sku-2", "sku-10"
COMPILING = "IR DUMP"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with built_stack(tmp_path_factory.mktemp("stack")) as stack:
        stack.up(*stack.services)
        yield stack


@pytest.fixture(scope="module")
def keys(stack):
    return tomllib.loads(inside(stack, "api", "cat", KEYS))


@pytest.fixture
def client(stack, keys):
    with Client(f"http://127.0.0.1:{stack.ports['api']}", keys["api_write_key"], timeout=60) as it:
        yield it


def inside(stack, service, *command):
    return stack.compose("exec", "-T", service, *command)


def prometheus(stack, route, **fields):
    url = f"http://127.0.0.1:{stack.ports['prometheus']}/api/v1/{route}"
    return urllib3.request("GET", url, fields=fields).json()["data"]


def series(stack, query):
    return prometheus(stack, "query", query=query)["result"]


def click_on_the_host(stack, user, folder):
    (folder / "click.csv").write_text(f"user,item\n{user},{TENT}\n")
    produce = "produce", "click.csv", "--kafka-bootstrap", f"127.0.0.1:{stack.ports['kafka']}"
    run(sys.executable, "-m", "headrace_cli", *produce, cwd=folder)
    wait(lambda: inside(stack, "redis", "redis-cli", "get", f"headrace:{{0}}:list:{user}").strip())


def assert_follows_the_tent(client, user):
    assert [event.item for event in client.history(user).events] == [TENT]
    answer = client.recommend(user)
    items = [entry.item for entry in answer.items]
    assert answer.source == "personal" and SLEEPING_BAG in items and TENT not in items


def test_a_health_check_fails_where_its_service_does_not_run(stack):
    """Each is taken from the container, as the engine has understood it."""
    configs = [each["Config"] for each in stack.containers() if each["Config"].get("Healthcheck")]
    assert len(configs) >= 7
    for config in configs:
        form, *words = config["Healthcheck"]["Test"]
        program, *words = words if form == "CMD" else ["sh", "-c", *words]
        options = "--rm", "--network", "none", "--entrypoint", program
        with pytest.raises(CalledProcessError) as failure:
            engine("run", *options, config["Image"], *words, stderr=STDOUT)
        assert failure.value.returncode < 125, failure.value.output  # From 125, it never ran.


def test_redis_keeps_an_append_only_file_and_evicts_nothing(stack):
    for name, value in ("appendonly", "yes"), ("maxmemory-policy", "noeviction"):
        assert inside(stack, "redis", "redis-cli", "config", "get", name).split() == [name, value]


def test_the_api_is_closed_by_keys_that_only_its_user_can_read(stack, keys):
    def status(key):
        headers = {"Authorization": f"Bearer {keys[key]}"} if key else {}
        url = f"http://127.0.0.1:{stack.ports['api']}/v1/status"
        return urllib3.request("GET", url, headers=headers, timeout=60).status

    assert list(map(status, [None, "api_read_key", "api_write_key"])) == [401, 403, 200]
    assert inside(stack, "api", "stat", "--format", "%a %u", KEYS) == "600 10001\n"


def test_a_click_on_the_host_becomes_a_list(stack, client, tmp_path):
    wait(lambda: client.trending().generation == 1)
    click_on_the_host(stack, "ann", tmp_path)
    assert_follows_the_tent(client, "ann")


def test_prometheus_scrapes_every_process_and_sees_the_demo_traffic(stack):
    for job, count in ("headrace-worker", 2), ("headrace-api", 1):
        wait(lambda j=job, n=count: len(series(stack, f'headrace_generation{{job="{j}"}}==1')) == n)
    wait(lambda: series(stack, "sum(headrace_events_total) > 500"))


def test_prometheus_evaluates_every_alert_rule(stack):
    def rules(groups):
        return [rule for group in groups["groups"] for rule in group["rules"]]

    written = rules(yaml.safe_load((ROOT / "infra/prometheus/rules.yml").read_text()))
    loaded = rules(prometheus(stack, "rules", type="alert"))
    assert {rule["name"] for rule in loaded} == {r["alert"] for r in written if "alert" in r}
    wait(lambda: {rule["health"] for rule in rules(prometheus(stack, "rules"))} == {"ok"})


def test_a_refit_reaches_the_api(stack, client):
    assert COMPILING not in inside(stack, "refit", "headrace", "refit", "--force")
    wait(lambda: client.trending().generation == 2)


def test_no_service_compiles_a_kernel(stack):
    toy = "import numba; numba.njit(lambda: 1)()"
    options = "--rm", "--network", "none", "--env", "NUMBA_DUMP_IR=1", "--entrypoint", "python"
    assert COMPILING in engine("run", *options, IMAGE, "-c", toy)
    assert [line for line in stack.compose("logs").splitlines() if COMPILING in line] == []


def test_the_services_stop_cleanly_and_have_logged_no_key(stack, keys):
    stack.compose("stop")
    ours = [each for each in stack.containers() if IMAGE in each["Config"]["Image"]]
    assert [(each["State"]["ExitCode"], each["RestartCount"]) for each in ours] == [(0, 0)] * 6
    logs = stack.compose("logs")
    assert "next refit" in logs and not any(key in logs for key in keys.values())


def test_new_containers_find_the_data(stack, client, tmp_path):
    stopped = time.time()
    stack.compose("down")
    stack.up("redis")  # Alone, since workers would read what it had lost from Kafka again.
    assert inside(stack, "redis", "redis-cli", "exists", "headrace:{0}:list:ann") == "1\n"
    stack.up(*stack.services)
    assert client.trending().generation == 2
    assert_follows_the_tent(client, "ann")
    click_on_the_host(stack, "bob", tmp_path)
    assert_follows_the_tent(client, "bob")
    assert series(stack, f"sum(max_over_time(headrace_events_total[1h] @ {stopped})) > 500")
