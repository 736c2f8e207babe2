import json
from base64 import b64decode
from pathlib import Path

from headrace.store.histories.dead_letters import DeadLetter
from headrace.store.store import Store
from store.batches import batch


def test_purge_forget_backup_and_restore(headrace, settings):
    with Store.open(settings) as store:
        store.histories.load(batch([(user, item) for user in ("007", "7") for item in "xy"]))
    assert "no filter" in headrace("purge", status=1).stderr
    assert "not a clear time" in headrace("purge", "--since", "20260301", status=1).stderr
    assert "empty" in headrace("purge", "--user", "", "--item", "x", status=2).stderr
    stretch = ("--since", "2023-11-14", "--until", "2023-11-15T00:00Z", "--item", "x")
    assert "Would remove 2 events of 2 users" in headrace("purge", *stretch, "--dry-run").stdout
    assert "2 events and 0 dead letters" in headrace("forget", "7").stdout
    assert "1 histories, 1 erasure marks" in headrace("backup", "saved").stdout
    elsewhere = f"key_prefix={settings.key_prefix}-copy"
    assert "restored 1 histories" in headrace("restore", "saved", "--set", elsewhere).stdout


def test_released_backup_gives_personal_lists_as_soon_as_it_is_restored(headrace):
    headrace("restore", str(Path(__file__).parents[1] / "store/version_1/shop/backup"))
    assert '"personal"' in headrace("recommend", "user-1", "--json").stdout


def test_hostile_dead_letters_stay_text(headrace, settings):
    raw = b"\x1b[2J[bold]\xff\n" + b"x" * 999
    with Store.open(settings) as store:
        store.dead_letters.add([DeadLetter("t/0@1", raw, "bad \x1b[0m", b"\x00", 2**62)])
    table = headrace("dead-letters").stdout
    assert r"\x1b[2J[bold]\xff\n" in table and "\x1b" not in table and len(table) < 999
    (letter,) = json.loads(headrace("dead-letters", "--json").stdout)["letters"]
    assert (b64decode(letter["raw"]), letter["text"][:4]) == (raw, "\x1b[2J")


def test_commands_on_a_mistyped_prefix_fail_and_leave_last_nights_backup(headrace, settings):
    with Store.open(settings) as store:
        store.histories.load(batch([("ann", "x")]))
    headrace("backup", "saved")
    whole, mistyped = Path("saved").read_bytes(), ("--set", f"key_prefix={settings.key_prefix}x")
    for command in ["refit"], ["backup", "saved"], ["export"]:
        assert "check redis_url and key_prefix" in headrace(*command, *mistyped, status=1).stderr
    assert Path("saved").read_bytes() == whole
    assert "0 histories" in headrace("backup", "saved", "--force", *mistyped).stdout
