import json

from headrace import Settings
from headrace.events.export import json_records
from headrace.events.formats.messages import Decoder

RECORDS = [
    {"user": "ann", "event": "leave"},
    {"user": "bo", "item": "tea", "list": "home"},
    {"user": "cy", "event": "login", "alias": "phone"},
    {"user": "bo", "event": "leave"},
    {"user": "bo", "item": "mug", "list": "cart"},
]


def read_rows():
    decoder = Decoder(Settings(identify_event="login", forget_event="leave"))
    return decoder.read([json.dumps(each).encode() for each in RECORDS], [1] * 5).accepted


def test_links_and_requests_to_forget_have_fields_of_their_own():
    events = read_rows().split()
    assert [events.names[item] for item in events.item.tolist()] == ["tea", "mug"]
    assert events.served == {0: "home", 1: "cart"}
    assert (events.links.users, events.forgets.users) == (["cy"], ["ann", "bo"])
    assert (events.users, events.user.tolist(), events.total) == (["ann", "bo"], [1, 1], 5)


def test_a_batch_is_sent_on_in_the_order_in_which_it_came():
    rows = read_rows()
    assert json_records(rows.split()) == json_records(rows)
