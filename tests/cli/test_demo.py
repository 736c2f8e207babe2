import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import polars as pl
import pytest
import redis

from headrace.client import Client
from headrace_cli.demo import traffic
from headrace_cli.demo.shop import DAY, catalogue, simulate
from headrace_cli.servers import LocalRedis, free_port
from headrace_stream.api import serve_in_background


def lists_by_click(output):
    parts = output.split("A cart holds")[0].split("The visitor clicks on ")[1:]
    return {part.splitlines()[0]: re.findall(r"\d\. (.+)", part) for part in parts}


@pytest.mark.parametrize("flags", [pytest.param([], marks=pytest.mark.slow), ["--kafka"]])
def test_the_list_follows_the_visitor_and_no_server_of_the_users_is_touched(
    headrace_process, flags
):
    Path("headrace.toml").write_text(f'kafka_bootstrap = "127.0.0.1:{free_port()}"')
    with LocalRedis() as theirs:
        options = "--exit", "--set", f"redis_url={theirs.url}", *flags
        output = headrace_process("demo", *options).stdout
        assert redis.Redis.from_url(theirs.url).info()["total_connections_received"] == 1
    assert "simulated" in output
    assert "544 items in the catalogue" in output
    lists = lists_by_click(output)
    assert any("sleeping bag" in item for item in lists["Cedar tent"])
    assert any("coffee beans" in item for item in lists["Maple coffee grinder"])
    for clicks, listed in enumerate(lists.values(), start=1):
        assert not set(listed) & set(list(lists)[:clicks])
    cart, regular = output.split("A cart holds")[1].split("A regular")
    assert re.search(r"coffee grinder +\d+\.99  often bought with Maple espresso machine", cart)
    assert "you buy this about every" in regular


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


def test_traffic_earns_in_its_placements_and_outlives_their_deletion(settings, monkeypatch):
    monkeypatch.setattr(traffic, "open_shop", lambda store, *_: store.catalog.write(catalogue()))
    for chance in "NEAR_CHANCE", "FAR_CHANCE", "BUY_CHANCE":
        monkeypatch.setattr(traffic, chance, 1)
    settings = settings.model_copy(update={"api_port": 0})
    with serve_in_background(settings) as address, Client(address) as client:

        def earning():
            return {
                each["placement"] for each in client.outcomes()["placements"] if each["revenue"]
            }

        def until_earning(name):
            for _ in range(50):
                if name in earning():
                    return
                yield False
            pytest.fail(f"{name} earned nothing")

        def steps():
            yield from until_earning("product-page")
            yield from until_earning("home")
            assert [each["running"] for each in client.outcomes()["experiments"]] == [True]
            client.delete_placement("home")
            yield from until_earning("for-you")
            yield True

        script = steps()
        traffic.send_traffic(address, settings, SimpleNamespace(wait=lambda _: next(script)))


def test_the_shop_has_the_size_asked_for_and_no_event_twice():
    log = simulate(events=20_000, users=300, items=1000, seed=1)
    assert log.equals(simulate(events=20_000, users=300, items=1000, seed=1))
    assert len(log) == 20_000
    assert 250 < log["user"].n_unique() <= 300
    assert 800 < log["item"].n_unique() <= 1000
    assert log["timestamp"].diff().min() > 0


@pytest.fixture(scope="module")
def log():
    """With what the catalogue says of each item. A product is a title without its brand."""
    rows = [
        (each.item, each.title.split(" ", 1)[1], *each.categories, each.attributes["price"])
        for each in catalogue()
    ]
    listed = pl.DataFrame(rows, ["item", "product", "aisle", "listed_price"], orient="row")
    return simulate().join(listed, "item", maintain_order="left")


def test_shoppers_go_from_tents_to_sleeping_bags(log):
    steps = log.with_columns(next=pl.col("product").shift(-1).over("user"))
    assert (steps.filter(product="tent")["next"] == "sleeping bag").mean() > 0.4


def test_a_step_into_another_aisle_is_as_often_a_change_of_mind_as_a_glance(log):
    def earlier(steps, column="aisle"):
        return pl.col(column).shift(steps).over("user")

    in_one_visit = pl.col("timestamp") - earlier(3, "timestamp") < 400_000
    strayed = in_one_visit & (earlier(3) == earlier(2)) & (earlier(2) != earlier(1))
    stays = log.filter(pl.col("event") != "purchase").select(
        (earlier(0) == earlier(1)).filter(strayed).mean()
    )
    assert 0.35 < stays.item() < 0.65


def test_an_order_is_one_shoppers_and_holds_items_that_complete_each_other(log):
    purchases = log.filter(event="purchase")
    assert purchases["price"].equals(purchases["listed_price"])
    assert log["order"].count() == purchases["order"].count() == len(purchases)
    orders = purchases.group_by("order").agg("product", users=pl.col("user").n_unique())
    assert orders["users"].max() == 1
    with_camera = orders.filter(pl.col("product").list.contains("camera"))["product"]
    assert with_camera.list.contains("zoom lens").mean() > 0.5


@pytest.mark.parametrize(("product", "days"), [("piping bag", 5), ("compost", 9)])
def test_what_runs_out_is_bought_again_at_its_own_interval(log, product, days):
    bought = log.filter(event="purchase", product=product)
    gaps = bought.select(pl.col("timestamp").diff().over("user", "item") / DAY)
    assert gaps.median().item() == pytest.approx(days, rel=0.15)
