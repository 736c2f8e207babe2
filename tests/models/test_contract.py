"""What every model in MODELS promises."""

import pickle
import subprocess
import sys
import zipfile
from dataclasses import fields

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import coo_array, csr_array

import headrace
from headrace import HeadraceError
from headrace.models import MODELS

USERS, ITEMS = 120, 40


def two_camps():
    """Even users give even items 4 or 5, and odd items seldom and 1; odd users the reverse.

    The last user and the last item have no cells.
    """
    random = np.random.default_rng(0)
    akin = np.add.outer(np.arange(USERS), np.arange(ITEMS)) % 2 == 0
    rated = random.random(akin.shape) < np.where(akin, 0.6, 0.05)
    rated[-1] = rated[:, -1] = False
    stars = np.where(akin, random.integers(4, 6, akin.shape), 1)
    return csr_array(stars * rated)


def fit(name, matrix, **settings):
    times = matrix.astype(np.float64)
    times.data = np.random.default_rng(1).random(times.nnz)
    items = np.arange(matrix.shape[1])
    features = csr_array((np.ones(len(items)), (items, items % 2)), (len(items), 2))
    return MODELS[name](**settings).fit(matrix, times=times, features=features)


def arrays_in(value):
    if isinstance(value, tuple):
        return [array for part in value for array in arrays_in(part)]
    return [np.asarray(value)]


def answers(model):
    rows, columns = np.mgrid[-1 : USERS + 1, -1 : ITEMS + 1]
    scores = model.predict(rows, columns), model.score_items([0, 2, 5], [5, 4, 1])
    return arrays_in((scores, model.recommend(3, 5), model.signal()))


def assert_same(model, other):
    for ours, theirs in zip(answers(model), answers(other), strict=True):
        assert_array_equal(ours, theirs)


@pytest.fixture(scope="module", params=MODELS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name):
    return fit(name, two_camps())


def test_the_class_is_public(name):
    assert MODELS[name].__name__ in headrace.__all__


def test_listing_the_names_loads_no_numerical_library():
    code = "import sys, headrace.models as c; print('ease' in c.MODELS, 'numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"True", b"False"]


def test_a_list_holds_unseen_items_of_the_users_camp_best_first(model):
    matrix, akin = two_camps().toarray(), []
    for row in range(USERS - 1):
        items, scores = model.recommend(row, 3)
        assert len(set(items)) == 3 and not matrix[row, items].any()
        assert (np.diff(scores) <= 0).all()
        akin.extend((items + row) % 2 == 0)
    assert np.mean(akin) > 0.8


def test_a_user_known_only_by_items_is_scored_by_them(model):
    for camp in 0, 1:
        scores = model.score_items([camp, camp + 2, camp + 4, 7 - camp], [5, 5, 5, 0])[8:-2]
        assert scores[camp::2].mean() > scores[1 - camp :: 2].mean()


def test_an_unknown_user_gets_the_fallback(model):
    fallback = model.predict(USERS, np.arange(ITEMS))
    assert np.isfinite(fallback).all()
    for row in -1, -5, 2**32 + 1:
        assert_array_equal(model.predict(row, np.arange(ITEMS)), fallback)
        assert len(model.recommend(row, 5).items) == 5
    assert np.isfinite(model.score_items([])).all()


def test_an_unknown_item_gets_the_fallback_and_says_nothing(model):
    fallback = model.predict(np.arange(-1, USERS), ITEMS)
    assert np.isfinite(fallback).all()
    for column in -1, 2**32 + 1:
        assert_array_equal(model.predict(np.arange(-1, USERS), column), fallback)
    assert_array_equal(model.score_items([2, ITEMS, -1], [5, 1, 1]), model.score_items([2], [5]))


def test_an_item_given_twice_counts_with_its_later_value(model):
    assert_array_equal(model.score_items([2, 4, 2], [1, 4, 5]), model.score_items([4, 2], [4, 5]))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (3, 4)])
def test_empty_data_gives_a_model_that_answers(name, shape, tmp_path):
    fit(name, csr_array(shape)).save(tmp_path / "model")
    model = MODELS[name].load(tmp_path / "model")
    assert all(np.isfinite(array).all() for array in answers(model))
    assert model.score_items([0]).shape == (shape[1],)
    assert len(model.recommend(0, 10).items) == shape[1]
    assert model.predict([], []).shape == (0,)


def test_the_same_seed_gives_the_same_result(name, model):
    assert_same(model, fit(name, two_camps()))
    if "seed" in [each.name for each in fields(model)]:
        assert (answers(model)[0] != answers(fit(name, two_camps(), seed=1))[0]).any()


def test_a_second_fit_keeps_nothing_of_the_first(name, model):
    again, matrix = fit(name, two_camps()[:9, :7]), two_camps()
    answers(again)
    times = matrix.astype(np.float64)
    times.data = np.random.default_rng(1).random(times.nnz)
    again.fit(matrix, times=times, features=csr_array(np.eye(2)[np.arange(ITEMS) % 2]))
    assert_same(again, model)
    assert (matrix != two_camps()).nnz == 0


def test_a_stored_zero_is_kept_and_a_repeated_cell_has_its_later_value(name):
    cells = coo_array(([3, 0, 5, 2], ([1, 0, 0, 1], [1, 0, 1, 1])))
    assert MODELS[name]().fit(cells, times=cells).matrix.data.tolist() == [0, 5, 2]


def test_a_signal_has_no_row_for_a_user(model):
    assert all(USERS not in array.shape for array in arrays_in(model.signal()))


def test_a_loaded_model_answers_as_the_saved_one(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model")
    assert repr(loaded) == repr(model)
    assert_same(model, loaded)
    with np.load(tmp_path / "model", allow_pickle=False) as arrays:
        assert all(array.dtype != object for array in arrays.values())


def test_a_damaged_or_foreign_file_gets_a_clear_error(name, model, tmp_path):
    model.save(path := tmp_path / "model.npz")
    whole = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        inside = archive.getinfo("matrix.data.npy").header_offset + 400
    flipped = whole[:inside] + bytes([whole[inside] ^ 1]) + whole[inside + 1 :]
    np.savez(path, other=np.arange(3))
    foreign = path.read_bytes()
    np.savez(path, header=np.array([print], object))
    pickled = path.read_bytes()
    for content in b"", whole[:-40], flipped, foreign, pickled, pickle.dumps([1]):
        path.write_bytes(content)
        with pytest.raises(HeadraceError, match=r"model\.npz is damaged, or is no saved"):
            type(model).load(path)
    path.write_bytes(whole)
    with pytest.raises(HeadraceError, match=f"holds the model '{type(model).__name__}'"):
        MODELS["bpr" if name == "ease" else "ease"].load(path)
    with pytest.raises(HeadraceError, match="cannot read"):
        type(model).load(tmp_path / "absent")
    with pytest.raises(HeadraceError, match="cannot write"):
        model.save(tmp_path / "absent/model")


def test_bad_input_gets_a_clear_error(model):
    kind, matrix = type(model), two_camps()
    first = next(each.name for each in fields(model) if each.init)
    for words, call in [
        (f"{first} must be", lambda: kind(**{first: -1})),
        ("not fitted yet", lambda: kind().predict(0, 0)),
        ("not fitted yet", lambda: kind().signal()),
        ("scipy.sparse", lambda: kind().fit(matrix.toarray())),
        ("NaN", lambda: kind().fit(matrix * np.nan)),
        ("outside its shape", lambda: kind().fit(csr_array(([1], [9], [0, 1]), (1, 3)))),
        ("other cells", lambda: kind().fit(matrix, times=matrix[:-5])),
        ("give each item a row", lambda: kind().fit(matrix, features=matrix)),
        ("whole numbers", lambda: model.predict(["ann"], [0])),
        ("as many of each", lambda: model.predict([0, 1], [0, 1, 2])),
        ("give one each", lambda: model.score_items([0, 1], [5])),
        ("k must be", lambda: model.recommend(0, 0)),
        ("one row", lambda: model.recommend([0, 1])),
    ]:
        with pytest.raises(HeadraceError, match=words):
            call()
