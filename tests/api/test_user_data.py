"""A user's own data: all of it for an access request, and none of it after they object."""

import json

from headrace.client import Client
from headrace.store.histories.dead_letters import DeadLetter
from headrace.store.store import Store
from stream.commands import command

READ, WRITE = "r" * 16, "w" * 16
THEN = 1_700_000_000


def test_an_export_has_everything_of_the_linked_ids_and_nothing_of_others(start):
    api = start(api_read_key=READ, api_write_key=WRITE)
    bought = {"user": "phone", "item": "tea", "event": "purchase", "timestamp": THEN, "value": 2}
    bought |= {"order": "o1", "price": 4.5, "currency": "EUR", "storefront": "de", "list": "home"}
    played = {"user": "ann", "item": "film", "event": "play", "timestamp": THEN + 1, "progress": 1}
    api.ok("POST", "/v1/aliases", {"alias": "phone", "user": "ann"}, key=WRITE)
    api.ok("POST", "/v1/events", [bought, played, {"user": "bo", "item": "mug"}], key=WRITE)
    api.get("/v1/outcomes", key=WRITE)  # A report credits whoever is due.
    with Store.open(api.settings) as store:
        store.dead_letters.add(
            [DeadLetter("events:0:1", b"\xff", "bad", user=user) for user in ["phone"]]
            + [DeadLetter("events:0:2", b'{"user": "bo"', "bad")]
        )
    data = api.get("/v1/users/phone/export", key=WRITE)
    assert data["events"] == [played, bought]
    assert data["ids"].keys() == {"ann", "phone"} and data["ids"]["phone"]["alias_of"] == "ann"
    assert "mug" in [entry["item"] for entry in data["ids"]["ann"]["stored_list"]["items"]]
    assert data["ids"]["phone"]["credit"]["tables"]
    assert data["dead_letters"] == [
        {"raw": "\\xff", "origin": "events:0:1", "reason": "bad", "user": "phone"}
    ]
    assert json.loads(command(api.settings, "export", "--user", "ann").stdout) == data
    for method, path in ("GET", "export"), ("POST", "lift"):
        assert api.refusal(method, f"/v1/users/ann/{path}", key=READ) == (403, "Authorization")


def test_pages_have_no_repeat_or_gap_while_events_arrive(start):
    api = start()
    stored = [(user, f"item-{n}", THEN + n // 50) for user in ("ann", "phone") for n in range(400)]
    with Client(f"http://{api.address}", timeout=60) as client:
        client.send([dict(zip(("user", "item", "timestamp"), row, strict=True)) for row in stored])
        api.ok("POST", "/v1/aliases", {"alias": "phone", "user": "ann"})
        pages = [client.export("ann", 130)]
        while cursor := pages[-1].cursor:
            times = THEN - 1, pages[-1].events[-1].timestamp, THEN + 99
            client.send([{"user": "ann", "item": cursor, "timestamp": time} for time in times])
            pages.append(client.export("ann", 130, cursor))
        found = [(each.user, each.item, each.timestamp) for page in pages for each in page.events]
        assert len(set(found)) == len(found) and set(found) >= set(stored)
        assert [bool(page.ids) for page in pages] == [True] + [False] * (len(pages) - 1)
        assert client.history("ann", 5, pages[0].cursor).events[0].timestamp == found[130][2]
    for cursor in pages[0].cursor, "nonsense":
        assert api.refusal("GET", f"/v1/users/bo/export?cursor={cursor}") == (400, "cursor")


def test_a_user_who_is_forgotten_for_good_gets_no_personal_list_until_that_is_lifted(shop):
    user, event = "visitor-1", {"user": "visitor-1", "item": "tea-1"}
    with Client(f"http://{shop.address}", timeout=60) as client:
        assert client.forget(user, for_good=True).events
        assert client.send(event).accepted == 0
        assert shop.get(f"/v1/users/{user}/recommendations")["source"] == "trending"
        data = client.export(user)
        assert data.ids[user].for_good and not data.ids[user].stored_list and not data.events
        assert client.lift(user).ids == 1
        assert client.send(event).accepted == 1
        assert shop.get(f"/v1/users/{user}/recommendations")["source"] == "personal"
