import numpy as np
import pytest

from headrace import Recommender

START = 1_700_000_000


def order(user, items, time):
    return [{"user": user, "item": item, "event": "purchase", "timestamp": time} for item in items]


@pytest.mark.parametrize("refits", [False, True])
def test_orders_of_one_item_alone_do_not_lift_it_in_bought_together(refits):
    random, recommender, events = np.random.default_rng(0), Recommender(), []
    for user in range(1500):
        items = np.unique((random.random(3) ** 3 * 300).astype(int))
        events += order(user, random.permutation(items).tolist(), START + 600 * user)
    recommender.learn(events)
    recommender.refit()

    def lists_with_it():
        lists = (recommender.recommend_after([i], placement="bought-together") for i in range(200))
        return sum("250" in dict(entries) for entries in lists)

    before = lists_with_it()
    for user in range(100):
        recommender.learn(order(user, [250], START + 600 * 1500 + user))
    if refits:
        recommender.refit()
    assert lists_with_it() <= before + 2
