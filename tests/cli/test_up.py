import json
import os
import signal
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import redis

from chaos.waiting import until
from headrace.client import Client
from headrace.errors import HeadraceError
from headrace.events.memory import to_events
from headrace.settings import Settings
from headrace.store.activity import Tally
from headrace.store.store import Store
from headrace_batch import schedule
from headrace_batch.refit import refit
from headrace_cli.demo.shop import simulate
from headrace_cli.servers import free_port
from headrace_cli.up.backups import back_up_today
from headrace_cli.up.folder import DataFolder

from .conftest import checked, in_this_process


def run(*arguments, status=0):
    return checked(in_this_process, *arguments, status=status)


@pytest.fixture
def store(settings):
    with Store.open(settings) as store:
        yield store


@pytest.fixture
def folder():
    with TemporaryDirectory() as parent:  # pytest's own may be too long for a socket.
        yield Path(parent) / "a shop?"


@pytest.fixture
def up(folder):
    started = []

    def start(*flags):
        port = free_port()
        command = [sys.executable, "-m", "headrace_cli", "up", "--data", folder, f"--port={port}"]
        started.append(subprocess.Popen([*command, "--processes=1", *flags]))
        client = Client(f"http://127.0.0.1:{port}", timeout=60)

        def answers():
            assert started[-1].poll() is None
            with suppress(HeadraceError):
                return client.trending()

        until(answers, "the API", 280)
        return started[-1], client

    yield start
    for process in started:
        process.kill()
        process.wait()


def items_of(client, user):
    return [event.item for event in client.history(user).events]


def test_up_fits_an_import_survives_kills_and_is_outgrown(up, folder, tmp_path, settings):
    simulate(events=1000, users=50, items=48, end=time.time() - 60).write_csv("past.csv")
    run("import", "past.csv", "--data", folder)
    process, client = up()
    assert "another `headrace up`" in run("up", "--data", folder, status=1).stderr
    assert stat.S_IMODE((folder / "redis").stat().st_mode) == 0o700
    with redis.Redis(unix_socket_path=str(folder / "redis/socket")) as own:
        assert own.config_get("port") == {"port": "0"}
        redis_id = own.info()["process_id"]
    until(lambda: client.recommend("shopper-1").generation == 1, "the first refit", 280)
    assert len(list(folder.glob("backups/*.backup"))) == 1

    client.send({"user": "ann", "item": "sku-1"})
    os.kill(redis_id, signal.SIGKILL)
    assert "ann" in run("export", "--data", folder).stdout
    run("forget", "shopper-1", "--data", folder)
    process.kill()
    process.wait()
    process, client = up()
    assert items_of(client, "ann") == ["sku-1"]
    assert items_of(client, "shopper-1") == []
    process.terminate()
    assert process.wait(60) == 0

    url = "--redis-url", settings.redis_url.get_secret_value(), "--set"
    elsewhere = *url, f"key_prefix={settings.key_prefix}"
    run("backup", "shop.backup", "--data", folder)
    run("restore", "shop.backup", *elsewhere)
    old, new = run("export", "--data", folder), run("export", *elsewhere)
    assert sorted(new.stdout.splitlines()) == sorted(old.stdout.splitlines())


def test_up_runs_a_worker_on_your_own_servers(up, folder, settings, kafka):
    name = settings.key_prefix
    flags = [
        *("--redis-url", settings.redis_url.get_secret_value(), "--set", f"key_prefix={name}"),
        *("--kafka-bootstrap", kafka.bootstrap, "--kafka-topic", name),
        *("--set", f"kafka_group={name}"),
    ]
    process, client = up(*flags)
    client.send({"user": "ann", "item": "tea"})
    until(lambda: items_of(client, "ann"), "the worker", 280)
    assert not (folder / "redis").exists()
    assert "redis_url" in run("forget", "ann", "--data", folder, status=1).stderr
    process.terminate()
    assert process.wait(60) == 0


def test_a_folder_that_is_not_the_stores_is_refused(folder):
    assert "holds no store" in run("forget", "ann", "--data", folder, status=1).stderr
    assert not folder.exists()
    assert "shorter path" in run("up", "--data", folder / ("x" * 100), status=1).stderr
    with DataFolder(folder) as first:
        first.open_for_command(Settings(), may_create=True)
        assert json.loads(run("status", "--json", "--data", folder).stdout)["generations"] == []
        both = run("status", "--data", folder, "--redis-url", "unix:///nowhere", status=1)
        assert "leave one out" in both.stderr


def test_a_refit_is_due_once_for_each_reason(store, settings, brief_training, monkeypatch):
    monkeypatch.setattr(schedule, "QUIET_SECONDS", 0)
    due = schedule.RefitSchedule(store, settings.refit_at)
    assert due.take_due() is None
    rows = simulate(events=500, users=30, items=48, end=time.time() - 60).to_dicts()
    store.histories.load(to_events(rows, settings))
    assert due.take_due() is None  # The import is not over.
    store.activity.add(Tally(stored=1))
    assert due.take_due() == "most events are newer than the model"
    refit(store, settings)
    assert due.take_due() is None
    store.refits.record_import()
    assert [due.take_due(), due.take_due()] == ["events were imported", None]

    with store.refits.hold_lock() as held:
        store.refits.record_start(held.lock, time.time())
        assert schedule.RefitSchedule(store, settings.refit_at).take_due() is None
    assert due.take_due() is None
    assert schedule.RefitSchedule(store, settings.refit_at).take_due() == "the last one failed"

    tomorrow = time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert [due.take_due(), due.take_due()] == ["it is due every night", None]


def test_five_backups_are_kept_and_any_that_the_store_has_shrunk_from(store, settings, tmp_path):
    store.histories.load(to_events([{"user": "ann", "item": "tea"}], settings))
    for day in range(1, 8):
        (tmp_path / f"2020-01-0{day}.backup").write_bytes(bytes(100_000 if day == 1 else 10))
    back_up_today(store, tmp_path)
    *earlier, _ = sorted(tmp_path.iterdir())
    assert [int(each.stem[-2:]) for each in earlier] == [1, 4, 5, 6, 7]
