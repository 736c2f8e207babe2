import asyncio
import pickle
import socket
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from headrace import AsyncClient, Client, Listing
from headrace.client import Refused
from headrace.errors import HeadraceError, Outage
from headrace.placements.definition import SitePlacement


def names(found):
    return [entry.item for entry in found.items]


def test_the_client_imports_neither_numba_nor_polars():
    code = "import sys; from headrace import Client; print({'numba', 'polars'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_lists_come_typed_with_their_options(shop):
    client, cheap = shop.client, {"filter": "price < 2 AND price >= 0", "fields": ["price"]}
    for found in (
        client.recommend("visitor-3", **cheap),
        client.trending(**cheap),
        client.for_items(["tea-7"], **cheap),
        client.rank(["tea-0", "tea-1", "tea-2"], "visitor-3", **cheap),
        client.batch(["visitor-3"], **cheap).lists[0],
        client.page([cheap], "visitor-3").lists[0],
    ):
        assert {entry.item: entry.fields for entry in found.items} == {
            "tea-0": {"price": 0},
            "tea-1": {"price": 1},
        }
    assert names(client.similar("tea-0", exclude=("tea-2", "tea-3"), filter="price < 4")) == [
        "tea-1"
    ]
    first = client.trending(k=4, track=False)
    rest = client.trending(k=4, cursor=first.cursor, explain=True)
    assert len({*names(first), *names(rest)}) == 8 and rest.items[0].reasons
    assert rest.list and not first.list


@pytest.mark.parametrize("odd", ["..", "-", "a/b?c=1#d %2F+é"])
def test_any_id_reaches_its_own_user_and_item(shop, odd):
    client, when = shop.client, datetime.now(UTC)
    client.put_items(Listing(odd, "Odd", hidden=True))
    client.patch_items({"item": odd, "stock": 3})
    assert client.item(odd) == Listing(odd, "Odd", attributes={"stock": 3}, hidden=True)
    assert client.send({"customer": f"guest{odd}", "item": "tea-1", "time": when}).accepted == 1
    assert client.link(f"guest{odd}", odd).user == odd
    assert [event.timestamp for event in client.history(odd).events] == [when.timestamp()]
    assert names(client.recommend(odd, placement="recently-viewed")) == ["tea-1"]
    assert client.forget(odd).events == 1
    assert client.delete_item(odd).removed == odd


def test_a_placement_is_written_read_and_removed(shop):
    client = shop.client
    saved = client.put_placement("dear", SitePlacement("trending", "price > 6"))
    assert saved == client.placement("dear") == client.placements().placements["dear"]
    assert names(client.page(["dear"]).lists[0]) == ["tea-7"]
    client.put_placement("dear", saved)
    client.delete_placement("dear")
    assert "dear" not in client.placements().placements


def test_the_async_client_gives_the_same_answers_and_refusals(shop):
    async def ask():
        async with AsyncClient(shop.url + "/", shop.read) as client:
            return await asyncio.gather(
                client.item("tea-1"), client.status(), return_exceptions=True
            )

    item, refused = asyncio.run(ask())
    assert item == shop.client.item("tea-1")
    assert refused.status == 403 and shop.client.status()


def test_errors_name_the_field_and_say_whether_to_retry(shop):
    with pytest.raises(Refused, match="400: event 0: no item") as refusal:
        shop.client.send([{"customer": "a"}, {"item": "b"}])
    problem = pickle.loads(pickle.dumps(refusal.value)).problem
    assert [problem.field, problem.others[0].field] == ["events[0].item", "events[1].user"]
    with pytest.raises(Refused, match="409"):
        shop.client.predict("visitor-1", ["tea-1"])
    with pytest.raises(HeadraceError, match="no http"):
        Client("localhost:8000")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with Client(url) as client, pytest.raises(Outage, match=f"no answer from {url}"):
            client.trending()


def test_arguments_go_by_position_or_name_and_the_server_refuses_an_unknown_one(shop):
    client = shop.client
    by_name = client.recommend(user="visitor-3", k=3, track=False)
    assert names(by_name) == names(client.recommend("visitor-3", k=3, track=False))
    with pytest.raises(Refused, match="unknown parameter 'limit'"):
        client.trending(limit=3)
    with pytest.raises(TypeError, match="user"):
        client.recommend()
