"""Lists follow how much of an item was watched, and what was shown in vain."""

import pytest

from headrace import Recommender

NOW, DAY = 1_700_000_000, 86_400


def send(site, user, item, at=NOW, times=1, **more):
    event = {"user": user, "item": item, **more}
    site.learn([event | {"timestamp": at - n} for n in range(times)])


@pytest.fixture
def site():
    """Each of two films has a sequel that its viewers go on to."""
    site = Recommender()
    for n in range(20):
        for film in "ab":
            send(site, f"{film}{n}", film, NOW - 100)
            send(site, f"{film}{n}", f"{film}2", NOW - 50)
    return site


def items(site, k=2, **filters):
    return [entry.item for entry in site.recommend("ann", k, **filters)]


@pytest.mark.parametrize(("finished", "left"), ["ab", "ba"])
def test_a_finished_film_counts_for_more_than_a_later_one_that_was_left(site, finished, left):
    send(site, "ann", finished, NOW - 10, event="play", progress=0.95)
    send(site, "ann", left, event="play", progress=0.02)
    assert items(site) == [f"{finished}2", f"{left}2"]


def test_a_view_counts_by_the_furthest_progress_that_any_event_tells(site):
    send(site, "ann", "a", NOW - 20, event="play", progress=0)
    send(site, "ann", "a", NOW - 10, event="video_progress", progress=0.9)
    send(site, "ann", "b", NOW - 5, event="play")
    assert items(site) == ["b2", "a2"]
    send(site, "ann", "b", event="pause", progress=0.02)
    assert items(site) == ["a2", "b2"]


def test_an_ignored_item_gives_way_for_a_week(site):
    send(site, "ann", "a")
    send(site, "ann", "a2", times=10, event="impression")
    assert items(site, 1) == ["a2"]
    send(site, "ann", "a2", times=100, event="impression")
    assert items(site, 1) != ["a2"]
    last = site.recommend("ann")[-1]
    assert last.item == "a2"
    assert sum(site.explain("ann", "a2").signals.values()) == pytest.approx(last.score, abs=1e-4)
    assert items(site, 1, placement="similar") == ["a2"]
    send(site, "bo", "b", NOW + 8 * DAY)
    assert items(site, 1) == ["a2"]


def test_an_item_that_the_user_responded_to_is_not_lowered(site):
    send(site, "ann", "a2", times=100, event="impression")
    send(site, "ann", "a2")
    assert "ignored" not in site.explain("ann", "a2", seen="keep").signals
