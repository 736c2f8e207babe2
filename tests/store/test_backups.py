import io
import signal
import subprocess
import sys

import pytest

from headrace.errors import HeadraceError
from headrace.store import backup as backups
from headrace.store import restore as restoring
from headrace.store.backup import back_up, write_archive
from headrace.store.histories.dead_letters import DeadLetter
from headrace.store.histories.watermarks import OffsetSpan, Progress
from headrace.store.redis.keys import KeyNames
from headrace.store.redis.session import scan_keys
from headrace.store.restore import restore
from headrace.store.store import Store
from headrace_batch.exporting import export_events
from store.batches import batch

ROWS = [(f"user {{{user}}}*", f"item-{user % 7}") for user in range(2500)]


@pytest.fixture
def target(settings):
    return settings.model_copy(update={"key_prefix": settings.key_prefix + ":copy"})


@pytest.fixture
def file(store, tmp_path):
    letters = [DeadLetter(f"t/0@{at}", b"\xff", "bad", b"user {%d}*" % at, 5) for at in (1, 2, 3)]
    store.histories.append(batch(ROWS), Progress("source", {0: OffsetSpan(None, 9)}), letters)
    store.histories.forget(ROWS[1][0])
    back_up(store, tmp_path / "backup")
    return tmp_path / "backup"


def contents(settings):
    with Store.open(settings) as store:
        export_events(store, out := io.BytesIO())
        revisions = store.histories.read([user for user, _ in ROWS]).revisions.tolist()
        return out.getvalue(), revisions, store.dead_letters.read(), store.watermarks.everything()


def keys_of(settings, store):
    with store.server.session() as session:
        return list(
            scan_keys(session, *KeyNames(settings.key_prefix, len(store.server.keys.buckets)).stems)
        )


def test_restore_gives_back_events_letters_positions_and_marks(settings, target, file):
    Store.open(target).close()
    assert restore(target, file)["histories"] == 2499
    assert contents(target) == contents(settings)
    with Store.open(target) as copy:
        assert copy.histories.load(batch(ROWS)) == 0
    assert file.stat().st_mode & 0o777 == 0o600


def test_store_that_is_not_empty_is_left_alone(settings, file):
    before = contents(settings)
    with pytest.raises(HeadraceError, match="is not empty"):
        restore(settings, file)
    assert contents(settings) == before


def test_damaged_or_unknown_file_is_refused_before_anything_is_written(store, target, file):
    whole = file.read_bytes()
    places = [*range(60), *range(60, len(whole), 997), *range(len(whole) - 45, len(whole))]
    for at in places:
        for spoilt in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            file.write_bytes(spoilt)
            with pytest.raises(HeadraceError, match=r"cut short|not a backup|later Headrace"):
                restore(target, file)
    write_archive(file, [("names", [(b"1", b"x")]), ("novelties", [1])])
    with pytest.raises(HeadraceError, match="holds novelties"):
        restore(target, file)
    assert keys_of(target, store) == []


def test_restore_that_stopped_is_no_store_and_can_be_run_again(settings, target, file, monkeypatch):
    def die(self, rows):
        self._session.call(("SET", self._keys.of("stray").history + "stray", "from another file"))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(restoring._Restore, "_put_letters", die)
        restore(target, file)
    with pytest.raises(HeadraceError, match="only partly restored"):
        Store.open(target)
    restore(target, file)
    assert contents(target) == contents(settings)


def test_backup_is_consistent_while_others_write(store, settings, target, file, monkeypatch):
    scan = backups.scan_users

    def busy_scan(*arguments):
        store.histories.append(
            batch([("new", "novel")]), Progress("source", {0: OffsetSpan(9, 10)})
        )
        yield from scan(*arguments)
        store.histories.forget(ROWS[2][0])

    monkeypatch.setattr(backups, "scan_users", busy_scan)
    back_up(store, file)
    restore(target, file)
    *data, positions = contents(target)
    assert data == list(contents(settings)[:3])
    assert positions == {"source": {0: 9}}


def test_failed_backup_leaves_the_file_that_was_there(store, target, file):
    whole, notes = file.read_bytes(), file.with_name("notes")
    notes.write_text("mine")
    with Store.open(target) as empty, pytest.raises(HeadraceError, match="has no events"):
        back_up(empty, file)
    with pytest.raises(HeadraceError, match="is not a backup"):
        back_up(store, notes)
    with pytest.raises(HeadraceError, match="cannot be written"):
        back_up(store, file.parent / "missing" / "backup")
    assert {path: path.read_bytes() for path in file.parent.iterdir()} == {
        file: whole,
        notes: b"mine",
    }


def test_backup_of_no_events_or_far_fewer_needs_force(target, file):
    whole = file.read_bytes()
    with Store.open(target) as flushed:
        flushed.histories.append(batch([]))  # As an idle worker or a refit does, it takes a stamp.
        for path in file, file.with_name("new"):
            with pytest.raises(HeadraceError, match="has no events"):
                back_up(flushed, path)
        flushed.histories.load(batch(ROWS[:1000]))
        with pytest.raises(HeadraceError, match=r"bytes of events.*--force"):
            back_up(flushed, file)
        assert file.read_bytes() == whole and list(file.parent.iterdir()) == [file]
        assert back_up(flushed, file, force=True)["histories"] == 1000
        for user, _ in ROWS[:3]:
            flushed.histories.forget(user)
        assert back_up(flushed, file)["histories"] == 997
        file.write_bytes(whole[:-1])
        with pytest.raises(HeadraceError, match="damaged"):
            back_up(flushed, file)


KILLED = """
import os, pathlib, signal, sys
from headrace.store.backup import write_archive
write_archive(pathlib.Path(sys.argv[1]), (os.kill(os.getpid(), signal.SIGKILL) for _ in "x"))
"""


def test_next_backup_removes_what_a_killed_one_left_but_not_a_running_ones(tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path / "monday"])
    assert killed.returncode == -signal.SIGKILL and len(list(tmp_path.iterdir())) == 1

    def overtaken():
        yield "names", []
        write_archive(tmp_path / "wednesday", [])

    write_archive(tmp_path / "tuesday", overtaken())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["tuesday", "wednesday"]
