import pytest

from headrace.data.catalog import Listing
from headrace.errors import HeadraceError
from headrace.events.memory import to_events
from headrace.store.store import Store
from headrace_cli.demo.traffic import EVENTS_A_SECOND, ROUND, Shoppers, open_shop
from headrace_cli.setup import ensure_keys


@pytest.mark.parametrize("own", ["events", "catalogue"])
def test_demo_traffic_leaves_a_store_with_real_data_alone(settings, own):
    with Store.open(settings) as store:
        if own == "events":
            store.histories.load(to_events([{"user": "ann", "item": "tea"}], settings))
        else:
            store.catalog.write([Listing("tea")])
        with pytest.raises(HeadraceError, match="data of your own"):
            open_shop(store, settings, Shoppers())
        assert store.catalog.size() + sum(map(len, store.histories.events())) == 1


def test_new_shoppers_arrive_at_a_steady_rate():
    shoppers, start = Shoppers(), 1_767_225_600
    seen = {each["user"] for each in shoppers.between(start - ROUND // EVENTS_A_SECOND, start)}
    for minute in range(start, start + 900, 60):
        users = {each["user"] for each in shoppers.between(minute, minute + 60)}
        assert 120 < len(users - seen) < 260
        seen |= users


def test_keys_that_cannot_be_written_are_a_clear_error(tmp_path):
    with pytest.raises(HeadraceError, match=r"cannot write keys to .*No such file"):
        ensure_keys(tmp_path / "missing/keys.toml")
