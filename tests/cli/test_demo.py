import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import polars as pl
import pytest
import redis

from headrace_cli.demo.shop import simulate
from headrace_cli.servers import LocalRedis, free_port


def lists_by_click(output):
    parts = output.split("The visitor clicks on ")[1:]
    return {part.splitlines()[0]: re.findall(r"\d\. (.+)", part) for part in parts}


@pytest.mark.parametrize("flags", [[], ["--kafka"]])
def test_the_list_follows_the_visitor_and_no_server_of_the_users_is_touched(headrace, flags):
    Path("headrace.toml").write_text(f'kafka_bootstrap = "127.0.0.1:{free_port()}"')
    with LocalRedis() as theirs:
        output = headrace("demo", "--exit", "--set", f"redis_url={theirs.url}", *flags).stdout
        assert redis.Redis.from_url(theirs.url).info()["total_connections_received"] == 1
    assert "simulated" in output
    assert "384 items in the catalogue" in output
    lists = lists_by_click(output)
    assert any("sleeping bag" in item for item in lists["Cedar tent"])
    assert any("coffee beans" in item for item in lists["Maple coffee grinder"])
    for clicks, listed in enumerate(lists.values(), start=1):
        assert not set(listed) & set(list(lists)[:clicks])


def test_the_demo_stays_up_on_a_users_log_and_its_hint_works():
    simulate(events=2000, users=100).rename({"item": "sku"}).write_csv("log.csv")
    command = [sys.executable, "-m", "headrace_cli"]
    with subprocess.Popen(
        [*command, "demo", "log.csv", "--item-column", "sku"], stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            output = ""
            while "headrace worker" not in output:
                line = demo.stdout.readline()
                assert line, output
                output += line
            hint = shlex.split(re.search("headrace (recommend .*)", output)[1])
            answer = subprocess.check_output([*command, *hint], text=True)
            page = urlopen(re.search("Console at (.*)", output)[1]).read()
            served = json.load(urlopen(re.search("curl (.*)", output)[1]))
        finally:
            demo.send_signal(signal.SIGTERM)
    assert demo.returncode == os.EX_OK
    assert "simulated" not in output
    assert len(lists_by_click(output)) == 4
    assert "source: personal" in answer
    assert b"<title>Headrace</title>" in page
    assert served["source"] == "personal"


def test_the_shop_has_the_size_asked_for_and_no_event_twice():
    log = simulate(events=20_000, users=300, items=1000, seed=1)
    assert log.equals(simulate(events=20_000, users=300, items=1000, seed=1))
    assert len(log) == 20_000
    assert 250 < log["user"].n_unique() <= 300
    assert 800 < log["item"].n_unique() <= 1000
    assert log["timestamp"].diff().min() > 0


def test_shoppers_go_from_tents_to_sleeping_bags():
    steps = simulate().with_columns(next=pl.col("item").shift(-1).over("user"))
    after_tent = steps.filter(pl.col("item").str.ends_with("tent"))["next"]
    assert after_tent.str.ends_with("sleeping bag").mean() > 0.4
