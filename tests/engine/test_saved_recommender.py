"""A `Recommender` in a notebook: saving, copying, many lists and a site's own rules."""

import copy
import gzip
import io
import json
import pickle

import numpy as np
import polars as pl
import pytest

from headrace import EASE, HeadraceError, Listing, Recommender, Settings
from headrace import recommender as library
from headrace.kernels import jit
from headrace_cli.demo.shop import simulate

SECRET = "never-to-be-saved"
EVENTS = simulate(900, 60, 40)
ITEMS = EVENTS["item"].unique().sort().to_list()
USERS = EVENTS["user"].unique().sort().to_list()
CHEAP = set(ITEMS[:15])
GIFTS = {"filter": "price < 15", "pins": [{"item": "card", "position": 2, "always": True}]}


@pytest.fixture(scope="module")
def fitted():
    secrets = "redis_password", "schema_registry_username", "schema_registry_password"
    settings = Settings(factors=8, forget_event="forget", **dict.fromkeys(secrets, SECRET))
    shop = Recommender(settings)
    shop.learn(EVENTS[:600])
    shop.update_catalog([{"item": item, "price": at} for at, item in enumerate(ITEMS)])
    shop.update_catalog(Listing("card", "Card", ("gifts",), {"price": np.float64(99)}))
    shop.refit()
    shop.learn(EVENTS[600:750])
    shop.set_placement("gifts", GIFTS)
    return shop


@pytest.fixture
def shop(fitted):
    return copy.deepcopy(fitted)


def all_lists(shop):
    placements = "for-you", "next-purchase", "bought-together", "gifts"
    return [shop.recommend_many(placement=name).rows() for name in placements]


def test_a_loaded_recommender_gives_the_same_lists(fitted, tmp_path):
    fitted.save(tmp_path / "shop")
    with gzip.open(tmp_path / "shop.gz", "wb") as stream:
        fitted.save(stream)
    with gzip.open(tmp_path / "shop.gz") as stream:
        copies = [Recommender.load(stream), Recommender.load(tmp_path / "shop")]
    for loaded in *copies, pickle.loads(pickle.dumps(fitted)), copy.deepcopy(fitted):
        assert all_lists(loaded) == all_lists(fitted)
    assert copy.deepcopy(Recommender()).recommend("ann") == []


def test_a_copy_goes_on_learning_and_refitting_alike_and_apart():
    shop = Recommender(Settings(factors=8))
    shop.update_catalog([{"item": item, "price": 1} for item in ("b", "a", "card")])
    shop.update_catalog({"item": "b", "price": 2})
    shop.set_placement("gifts", GIFTS)
    shop.learn(EVENTS[:600])
    twin = copy.deepcopy(shop)
    for step in (lambda each: each.learn(EVENTS[500:])), Recommender.refit:
        step(shop)
        assert all_lists(twin) != all_lists(shop)
        step(twin)
        assert all_lists(twin) == all_lists(shop)


def test_the_file_holds_no_secret_no_pickle_and_no_forgotten_user(shop):
    click = {"user": "leaver", "item": ITEMS[0], "timestamp": 1_700_000_000}
    shop.learn([click])
    shop.learn([{"user": "leaver", "event": "forget", "timestamp": 1_700_000_001}])
    shop.save(saved := io.BytesIO())
    assert b"leaver" not in saved.getvalue() and USERS[0].encode() in saved.getvalue()
    arrays = dict(np.load(io.BytesIO(saved.getvalue()), allow_pickle=False))
    assert SECRET not in arrays["header"].item() and "forget" in arrays["header"].item()
    (loaded := copy.deepcopy(shop)).learn([click])
    assert "leaver" not in loaded.recommend_many()["user"]


def test_a_damaged_foreign_or_later_file_gets_a_clear_error(fitted, tmp_path):
    fitted.save(path := tmp_path / "shop.npz")
    whole, arrays = path.read_bytes(), dict(np.load(path))
    middle = whole.index(USERS[0].encode())
    for content in b"", whole[:-99], whole[:middle] + b"?" + whole[middle + 1 :], pickle.dumps(1):
        with pytest.raises(HeadraceError, match="the stream is damaged"):
            Recommender.load(io.BytesIO(content))
    with pytest.raises(HeadraceError, match="holds the model 'Recommender', not 'EASE'"):
        EASE.load(path)
    header = json.loads(arrays["header"].item()) | {"format": 2}
    np.savez(path, **arrays | {"header": json.dumps(header)})
    with pytest.raises(HeadraceError, match="another version"):
        Recommender.load(path)


def test_a_frame_has_each_users_own_list_once(shop, monkeypatch):
    monkeypatch.setattr(library, "_USERS_A_BATCH", 7)
    shop.set_placement("trial", {"variants": [{"placement": "gifts", "share": 0.5}]})
    users = ["stranger", *USERS[:20]]
    frame = shop.recommend_many(pl.Series(users * 2), 3, placement="trial")
    assert frame.rows() == [
        (user, rank, *entry)
        for user in users
        for rank, entry in enumerate(shop.recommend(user, 3, placement="trial"), 1)
    ]
    assert 0 < frame.filter(item="card", rank=2).height < len(users)
    assert shop.recommend_many([]).schema == frame.schema


def test_filters_and_placements_hold_in_every_kind_of_list(shop):
    asks = {shop.recommend: USERS[0], shop.recommend_after: ITEMS[20:22], shop.similar: ITEMS[20]}
    for ask, subject in asks.items():
        cheap = {entry.item for entry in ask(subject, 3, filter="price < 15")}
        assert len(cheap) == 3 and cheap <= CHEAP
        first, second, third = (entry.item for entry in ask(subject, 3, placement="gifts"))
        assert second == "card" and {first, third} <= CHEAP
    assert "pin" in shop.explain(USERS[0], "card", placement="gifts").text


def test_a_wrong_filter_or_placement_is_refused_and_changes_nothing(shop):
    with pytest.raises(HeadraceError, match="price"):
        shop.recommend(USERS[0], filter="prize < 15")
    for name, rules, mend in [
        ("gifts", {"filter": "prize < 1"}, "price"),
        ("gifts", {"pin": []}, "unknown field `pin`"),
        ("trending", {}, "another name"),
    ]:
        with pytest.raises(HeadraceError, match=mend):
            shop.set_placement(name, rules)
    assert shop.recommend(USERS[0], placement="gifts")[1].item == "card"
    shop.set_placement("gifts", None)
    with pytest.raises(HeadraceError, match="no placement named 'gifts'"):
        shop.recommend(USERS[0], placement="gifts")


def test_one_thread_ranks_a_large_batch_without_running_out_of_stack(fitted, monkeypatch):
    monkeypatch.setattr(jit, "cores", lambda: 1)
    monkeypatch.setattr(library, "_USERS_A_BATCH", 20_000)
    frame = fitted.recommend_many([*range(19_999), USERS[0]], 2)
    assert frame.height == 40_000
    assert frame.tail(2).select("item", "score").rows() == fitted.recommend(USERS[0], 2)
