import msgspec
import pytest

from headrace.errors import HeadraceError
from headrace.placements.definition import Boost, Pin, SitePlacement, Variant
from headrace.store import journal
from headrace.store.backup import back_up
from headrace.store.journal.entries import Recovery
from headrace.store.journal.placements import entries
from headrace.store.placements import MOST_PLACEMENTS, PlacementSet, decode, encode
from headrace.store.restore import restore
from headrace.store.store import Store

PLAIN = SitePlacement()
RULED = SitePlacement(boosts=(Boost("price < 1", 2, end="2030-01-01"),), pins=(Pin("tea", 1),))


def write(store, **wanted):
    return store.placements.replace(store.placements.read(), wanted)


def test_only_a_changed_placement_gets_a_revision_and_a_stale_set_is_not_written(store):
    first = write(store, home=PLAIN, cart=PLAIN)
    second = write(store, home=RULED, cart=PLAIN)
    assert second.saved["cart"] == first.saved["cart"]
    assert second.saved["home"].revision > first.saved["home"].revision
    assert second.saved["home"].previous == PLAIN
    assert store.placements.replace(first, {}) is None
    assert write(store, home=RULED, cart=PLAIN) == store.placements.read() == second


def test_placements_stored_before_public_existed_become_public_and_new_ones_do_not():
    old = (
        b'{"stamp":7,"saved":{"home":{"definition":{"base":"latest"},"revision":7,"previous":{}}}}'
    )
    upgraded = decode(old)
    assert upgraded.saved["home"].definition == SitePlacement("latest", public=True)
    assert upgraded.saved["home"].previous == SitePlacement(public=True)
    in_backup = msgspec.msgpack.encode(msgspec.json.decode(old))
    assert msgspec.msgpack.decode(in_backup, type=PlacementSet) == upgraded
    for wanted in upgraded.current | {"staff": PLAIN}, {"home": PLAIN}:
        assert decode(encode(upgraded.followed_by(wanted, 8))).current == wanted


def test_the_journal_never_replaces_a_later_set(store, settings):
    old, new = write(store, home=PLAIN), write(store)
    journal.redo(recovery := Recovery(store, settings), dict(entries(old)))
    assert store.placements.read() == new and recovery.corrections == entries(new)
    ahead = PlacementSet(new.stamp + 10**12, old.saved)
    journal.redo(recovery, dict(entries(ahead)))
    assert store.placements.read() == ahead and write(store).stamp > ahead.stamp


def test_a_backup_holds_the_placements(store, settings, tmp_path):
    write(store, home=PLAIN)
    saved = write(store, home=RULED)
    back_up(store, tmp_path / "some", force=True)
    with pytest.raises(HeadraceError, match="not empty"):
        restore(settings, tmp_path / "some")
    target = settings.model_copy(update={"key_prefix": settings.key_prefix + ":copy"})
    restore(target, tmp_path / "some")
    with Store.open(target) as copy:
        assert copy.placements.read() == saved


@pytest.mark.parametrize(
    ("wanted", "told"),
    [
        ({"trending": PLAIN}, "built-in"),
        *(({name: PLAIN}, "cannot name") for name in ("", "-", "Home", "a.b", "a\n", "a" * 41)),
        ({f"p{at}": PLAIN for at in range(MOST_PLACEMENTS + 1)}, "at most"),
        ({"home": SitePlacement(filter="x" * 10**6)}, "bytes"),
    ],
)
def test_bad_names_and_too_much_are_refused(wanted, told):
    with pytest.raises(HeadraceError, match=told):
        PlacementSet().followed_by(wanted, 1)


def test_experiments_of_the_release_keep_their_groups_until_their_rules_change(store):
    # The release gave these two numbers, and it split users by them.
    home, control = 213146244, 390604124
    rules = b'{"filter":"stock > 0","variants":[{"placement":"latest","share":0.3}]}'
    old = b'{"stamp":7,"saved":{"home":{"definition":%b,"revision":7,"format":2}}}' % rules
    store.placements.redo(decode(old))
    store.server.call(("HSET", store.server.keys.outcomes + ":running", control, ""))
    current = store.placements.start_control(0.1).current
    running = write(store, **current, cart=PLAIN).current.running
    assert (running["home"].number, running["for-you"].number) == (home, control)
    assert running["home"].rules[1] == SitePlacement("latest")
    edited = write(store, home=msgspec.structs.replace(current["home"], filter="stock > 1"))
    assert edited.current.running["home"].number != home
    assert edited.current.running["home"].rules[1].filter == "stock > 1"


def test_the_oldest_ended_experiments_make_room():
    found = PlacementSet()
    for stamp in range(1, 13):
        home = SitePlacement(filter=str(stamp) * 30_000, variants=(Variant("latest", 0.5),))
        found = found.followed_by({"home": home}, stamp)
    starts = [each.start for each in found.experiments]
    assert 1 < starts[0] < 12 and starts == list(range(starts[0], 13))
