"""The store that the first version wrote, which every later one must open."""

import gzip
import io
import json
from base64 import b64decode
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from headrace.models import MODELS
from headrace.reports.status import status
from headrace.store.redis.connection import Server
from headrace.store.restore import restore
from headrace.store.serving.answers import fresh_list, fresh_ratings, stored_list
from headrace.store.store import Store
from headrace_batch.exporting import export_events
from headrace_batch.importing import import_file
from headrace_batch.refit import refit

FOLDER = Path(__file__).parent / "version_1"
SHOP = FOLDER / "shop"
ANSWERS = json.loads((SHOP / "answers.json").read_text())


def load_keys(settings, folder=FOLDER):
    keys = json.loads(gzip.decompress((folder / "keys.json.gz").read_bytes()))
    with closing(Server(settings)) as server:
        for key, commands in keys.items():
            for name, *arguments in (map(b64decode, command) for command in commands):
                server.call((name.decode(), settings.key_prefix + key, *arguments))


def load_backup(settings):
    restore(settings, FOLDER / "backup")


def assert_whole_and_fit_to_serve(store, settings):
    export_events(store, out := io.BytesIO())
    written = (FOLDER / "events.jsonl").read_bytes().splitlines()
    assert list(map(json.loads, out.getvalue().splitlines())) == list(map(json.loads, written))
    generation = refit(store, settings)
    answer = fresh_list(store, settings, "visitor-0", 50)
    listed = {entry["item"] for entry in answer["items"]}
    assert answer["generation"] == generation.number
    assert listed & {f"item-{number}" for number in range(12)} == {
        f"item-{number}" for number in range(4, 12)
    }


@pytest.mark.parametrize("load", [load_keys, load_backup])
def test_it_opens_whole_and_gives_a_list(settings, load):
    load(settings)
    with Store.open(settings) as store:
        found = status(store)
        assert list(found.watermarks.values()) == [{0: 140}] * 2
        assert [letter.raw for letter in store.dead_letters.read()] == [b"bo,,", b"\xff\x00"]
        for name in ("events.jsonl", "erased.jsonl"):
            report = import_file(store, FOLDER / name, settings)
            assert (report.stored, report.file.refused) == (0, 0)
        if load is load_keys:
            assert [generation.number for generation in found.generations] == [1]
            assert found.trail_bytes and stored_list(store, "007")["items"]
            assert fresh_list(store, settings, "007", 5)["items"]
        assert_whole_and_fit_to_serve(store, settings)


@pytest.mark.usefixtures("brief_training")
def test_its_generation_and_trail_give_the_same_lists_with_no_refit(settings):
    load_keys(settings, SHOP)
    with Store.open(settings) as store:
        shared = []
        for user, items in ANSWERS["lists"].items():
            answer = fresh_list(store, settings, user, 10)
            assert (answer["generation"], answer["source"]) == (1, "personal")
            shared += [entry["item"] in items for entry in answer["items"]]
        assert np.mean(shared) > 0.9  # The trail's events now count as people.
        ratings = fresh_ratings(store, settings, "user-0", list(ANSWERS["ratings"])).items
        assert {each.item: each.rating for each in ratings} == pytest.approx(ANSWERS["ratings"])
        assert refit(store, settings).gate.scores.counted


@pytest.mark.parametrize("name", ANSWERS["models"])
def test_its_saved_models_give_the_same_lists(name):
    model = MODELS[name].load(SHOP / f"{name}.npz")
    assert model.recommend(0, 5).items.tolist() == ANSWERS["models"][name]


@pytest.mark.parametrize(
    "change",
    [
        lambda state: {**state, "novelty": np.zeros(3)},
        lambda state: {name: array for name, array in state.items() if name != "factors"},
        lambda state: {name: array[..., :-1].copy() for name, array in state.items()},
        lambda state: {**state, "factors": state["factors"].ravel()},
        lambda state: {**state, "diagonal": state["diagonal"][:-1]},
        lambda state: {**state, "searched": np.zeros(0)},
    ],
)
@pytest.mark.usefixtures("brief_training")
def test_generation_of_another_engine_costs_a_message_and_a_refit(settings, change):
    load_keys(settings)
    with Store.open(settings) as store:
        ours = refit(store, settings)
        blob = store.generations.write(change(store.generations.read(ours.blob)))
        with store.refits.hold_lock() as turn:
            store.generations.promote(turn.lock, (replace(ours, blob=replace(blob, version="0")),))
        with capture_logs() as logs:
            assert fresh_list(store, settings, "007", 5)["generation"] is None
        assert "headrace refit" in logs[0]["event"]
        assert list(status(store).damaged) == [ours.number]
        assert_whole_and_fit_to_serve(store, settings)
