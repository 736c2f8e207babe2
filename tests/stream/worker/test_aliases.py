import json
import time
from contextlib import closing

import numpy as np
import pytest

from headrace.arrays import name_key
from headrace.errors import HeadraceError
from headrace.events.export import json_records
from headrace.events.formats.messages import Decoder
from headrace.store import backup as backups
from headrace.store.redis.session import scan_keys
from headrace.store.restore import restore
from headrace.store.serving.answers import stored_list
from headrace.store.store import Store
from headrace.store.users.aliases import MAX_ALIASES
from headrace_batch.importing import import_file
from headrace_stream.changes.erase import purge
from headrace_stream.monitoring.monitor import Counters
from headrace_stream.worker.step import Step

START = 1_700_000_000
ITEMS = "abcdef"
LOGIN = {"user": "ann", "event": "identify", "anonymous_id": "visitor", "timestamp": START + 20}


class Shop:
    def __init__(self, store, settings):
        self.store, self.settings, self.announced = store, settings, []
        self.step = Step(store, settings, Counters(), announce=self.note)
        self.send(*(click("crowd", item) for item in ITEMS))

    def note(self, users, _):
        self.announced = users

    def append(self, *records):
        payloads = [json.dumps(record).encode() for record in records]
        sent = [1000 * record["timestamp"] for record in records]
        events, refusals = Decoder(self.settings).decode(payloads, sent)
        assert not refusals
        return self.step.append(events, ())

    def send(self, *records):
        self.step.publish(self.step.learn(self.append(*records)))

    def seen(self, user):
        text = {name_key(item): item for item in ITEMS}
        return "".join(map(text.get, self.store.histories.read([user]).histories.item.tolist()))

    def listed(self, user):
        found = stored_list(self.store, user)
        return found and "".join(sorted(entry["item"] for entry in found["items"]))


def click(user, item):
    return {"user": user, "item": item, "timestamp": START + ITEMS.index(item)}


@pytest.fixture
def shop(settings):
    own = settings.model_copy(update={"identify_event": "identify", "forget_event": "leave"})
    with Store.open(own) as store, closing((opened := Shop(store, own)).step):
        opened.send(click("visitor", "a"), click("ann", "b"), click("visitor", "c"))
        yield opened


def everything(store):
    """Every key's name and content, but for the trail, which is compressed."""
    with store.server.session() as session:
        keys = [key for page in scan_keys(session, *store.server.keys.stems) for key in page]
        hashes = [key for key in keys if session.call(("TYPE", key)) == b"hash"]
        return repr([keys, [session.call(("HGETALL", key)) for key in hashes]])


def test_first_link_wins_and_no_cycle_or_chain_forms(shop):
    link = shop.store.aliases.link
    assert [link("v", "ann"), link("v", "bo"), link("ann", "v"), link("w", "v")] == ["ann"] * 4
    assert link("ann", "cy") == "cy"
    assert set(shop.store.aliases.linked_ids("w")) == {"cy", "ann", "v", "w"}
    assert (link("x", "x"), shop.store.aliases.linked_ids("x")) == ("x", ("x",))


def test_account_takes_only_so_many_aliases(shop):
    for number in range(MAX_ALIASES):
        shop.store.aliases.link(f"é\0{number}", "ann")
    with pytest.raises(HeadraceError, match="more than 64 aliases"):
        shop.store.aliases.link("visitor", "ann")
    shop.send(LOGIN)
    assert shop.seen("ann") == "b"


def test_link_joins_histories_in_time_order_and_drops_both_lists(shop):
    shop.store.aliases.link("visitor", "ann")
    assert (shop.seen("ann"), shop.seen("visitor"), shop.seen("crowd")) == ("abc", "abc", ITEMS)
    assert shop.listed("ann") is shop.listed("visitor") is None
    shop.send(click("visitor", "d"), click("bo", "a"))
    shop.store.aliases.link("visitor", "ann")
    assert [shop.listed(user) for user in ("ann", "visitor", "bo")] == ["ef", "ef", "bcdef"]


def test_login_gives_an_account_with_no_events_a_list(shop):
    shop.send(LOGIN | {"user": "new"})
    assert shop.listed("new") == shop.listed("visitor") == "bdef"
    assert "new" in {user for page in shop.store.lists.users(listed=False) for user in page}
    assert b"visitor" not in shop.store.server.call(
        ("HVALS", shop.store.server.keys.buckets[0].names)
    )


def test_list_from_before_a_link_or_an_alias_event_is_not_stored(shop):
    late = shop.append(click("ann", "d"))
    shop.send(LOGIN)
    shop.step.publish(shop.step.learn(late))
    assert shop.listed("ann") == "ef"
    late = shop.append(click("ann", "d"))
    shop.send(click("visitor", "e"))
    shop.step.publish(shop.step.learn(late))
    assert shop.listed("ann") == "f"


def test_import_and_purge_under_one_id_drop_the_list_of_the_other(shop, tmp_path):
    shop.send(LOGIN)
    (tmp_path / "more.csv").write_text(f"user,item,timestamp\nvisitor,d,{START}\n")
    import_file(shop.store, tmp_path / "more.csv", shop.settings)
    assert shop.listed("ann") is None
    shop.send(click("ann", "e"))
    assert purge(shop.store, shop.settings, users=["visitor"]) == (3, 1)
    assert (shop.listed("ann"), shop.seen("ann")) == (None, "be")


@pytest.mark.parametrize("asker", ["ann", "visitor"])
@pytest.mark.parametrize("by_event", [False, True])
def test_forgetting_follows_aliases_and_a_replay_brings_nothing_back(shop, asker, by_event):
    shop.send(LOGIN)
    late = shop.append(click("ann", "d"))
    if by_event:
        shop.send({"user": asker, "event": "leave", "timestamp": START + 30})
        assert set(shop.announced) == {"ann", "visitor"}
    else:
        assert shop.store.histories.forget(asker).events == 4
    shop.step.publish(shop.step.learn(late))
    shop.send(click("visitor", "a"), click("ann", "b"), LOGIN)
    found = everything(shop.store)
    assert "crowd" in found and "visitor" not in found and "ann" not in found
    shop.send(LOGIN | {"timestamp": int(time.time()) + 2})
    assert shop.store.aliases.linked_ids("ann") == ("ann", "visitor")


def test_request_to_forget_spares_a_later_link_however_often_it_comes(shop):
    leave = {"user": "ann", "event": "leave", "timestamp": START + 30}
    again = LOGIN | {"anonymous_id": "crowd", "timestamp": START + 40}
    for _ in range(2):
        shop.send(LOGIN, leave, again)
        assert (shop.seen("visitor"), shop.seen("ann")) == ("", ITEMS)


def test_link_with_no_time_does_not_outlive_an_erasure(shop, tmp_path):
    (file := tmp_path / "logins.csv").write_text("user,item,event,alias\nann,,identify,visitor\n")
    import_file(shop.store, file, shop.settings)
    assert shop.seen("ann") == "abc"
    shop.store.histories.forget("ann")
    import_file(shop.store, file, shop.settings)
    assert shop.store.aliases.linked_ids("ann") == ("ann",)


def test_backup_holds_links_but_not_one_that_is_erased_meanwhile(shop, tmp_path, monkeypatch):
    def scan():
        shop.store.histories.forget("bo")
        yield from ()

    shop.send(LOGIN, LOGIN | {"user": "bo", "anonymous_id": "phone"})
    monkeypatch.setattr(shop.store.catalog, "scan", scan)
    backups.back_up(shop.store, tmp_path / "backup")
    target = shop.settings.model_copy(update={"key_prefix": shop.settings.key_prefix + ":copy"})
    restore(target, tmp_path / "backup")
    with Store.open(target) as copy:
        assert np.diff(copy.histories.read(["ann", "visitor"]).histories.offsets).tolist() == [3, 3]
        assert copy.aliases.linked_ids("bo") == ("bo",)


@pytest.mark.parametrize(
    ("preset", "record"),
    [
        (None, LOGIN),
        ("segment", {"type": "identify", "userId": "ann", "anonymousId": "visitor"}),
        ("ga4", {"event_name": "identify", "user_id": "ann", "user_pseudo_id": "visitor"}),
        ("personalize", {"userId": "ann", "sessionId": "visitor", "eventType": "identify"}),
        (
            "snowplow",
            {"event": "struct", "se_action": "identify"}
            | {"user_id": "ann", "domain_userid": "visitor"},
        ),
    ],
)
def test_identify_event_links_only_when_set(settings, preset, record):
    def read(payloads, name):
        own = settings.model_copy(update={"preset": preset, "identify_event": name})
        events, refusals = Decoder(own).decode(payloads, [START * 1000])
        pairs = zip(events.links.item.tolist(), events.links.users, strict=True)
        return events, [(events.links.names[alias], user) for alias, user in pairs], len(refusals)

    payload = json.dumps(record).encode()
    assert read([payload], None)[1:] == ([], 0)
    assert read([payload.replace(b'"ann"', b"null")], "identify")[1:] == ([], 0)
    events, *found = read([payload], "identify")
    assert found == [[("visitor", "ann")], 0]
    assert read(json_records(events), "identify")[1] == [("visitor", "ann")]
    assert read(json_records(events), None)[1:] == ([], 1)
