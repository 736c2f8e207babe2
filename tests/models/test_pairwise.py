import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from headrace import BPR, FPMC, HeadraceError
from headrace.models import bpr
from models.numpy_fpmc import reference_epoch


def walks(users=300, items=50, steps=4):
    """Each user meets a few items in a row, going round a ring. Values are times, from 0."""
    rows, times = np.divmod(np.arange(users * steps), steps)
    times = csr_array((times, (rows, (rows + times) % items)))
    likes = times.copy()
    likes.data[:] = 1
    return likes, times


@pytest.mark.parametrize("kind", [BPR, FPMC])
def test_a_fit_equals_the_numpy_reference_on_the_same_draws(kind, monkeypatch):
    likes, times = walks(100)
    model = kind(factors=20, learning_rate=0.5, epochs=8)
    fast = model.fit(likes, times=times).fitted
    monkeypatch.setattr(bpr, "sgd_epoch", reference_epoch)
    for ours, reference in zip(fast, model.fit(likes, times=times).fitted, strict=True):
        assert_allclose(ours, reference, atol=1e-4)
    assert not fast.users[:, 20:].any()


def test_an_epoch_meets_each_like_after_its_previous_and_no_rival_is_liked(monkeypatch):
    (likes, times), epochs = walks(), []
    monkeypatch.setattr(bpr, "sgd_epoch", lambda _, *given: epochs.append(np.c_[given[:2]]))
    FPMC(max_steps=3 * likes.nnz + 1).fit(likes, times=times)
    assert len(epochs) == 3 and (epochs[0][:, 3] != epochs[1][:, 3]).mean() > 0.9
    users, previous, items, rivals = epochs[1].T
    assert (csr_array((np.ones(len(users)), (users, items))) != likes).nnz == 0
    assert_array_equal(previous, np.where(items == users % 50, -1, (items - 1) % 50))
    assert (rivals >= 0).mean() > 0.8 and not likes[users, rivals][rivals >= 0].any()


def test_the_result_is_the_same_whichever_thread_goes_first(monkeypatch):
    together = BPR().fit(walks()[0]).fitted.targets
    for order in 1, -1:
        monkeypatch.setattr(bpr, "side_by_side", lambda *jobs, o=order: [f() for f in jobs[::o]])
        assert_array_equal(BPR().fit(walks()[0]).fitted.targets, together)


def test_fpmc_learns_the_direction_that_bpr_cannot():
    likes, times = walks()

    def hits(model):
        fitted, folded = [], []
        for user in range(50):
            seen, coming = (user + np.arange(4)) % 50, (user + 4) % 50
            fitted.append(model.recommend(user, 1).items[0] == coming)
            folded.append(
                np.argmax(model.score_items(seen) - 1e9 * likes[[user]].toarray()) == coming
            )
        return np.mean([fitted, folded], 1)

    assert (hits(FPMC().fit(likes, times=times)) > 0.9).all()
    assert (hits(BPR().fit(likes)) < 0.75).all()


def test_fpmc_without_times_says_so():
    with pytest.raises(HeadraceError, match="got no times"):
        FPMC().fit(walks()[0])


def test_a_fit_that_diverges_says_so_and_leaves_no_model():
    model = BPR(learning_rate=1e4)
    with pytest.raises(HeadraceError, match="lower learning_rate"):
        model.fit(walks()[0])
    with pytest.raises(HeadraceError, match="not fitted"):
        model.predict(0, 0)
