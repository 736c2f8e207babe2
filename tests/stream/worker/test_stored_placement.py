"""Stored lists under a site's own placement."""

from contextlib import closing

import pytest

from headrace import HeadraceError, Listing
from headrace.events.memory import to_events
from headrace.placements.definition import SitePlacement, Variant
from headrace.store.serving.answers import stored_list
from headrace.store.store import Store
from headrace_stream.monitoring.monitor import Counters
from headrace_stream.worker.step import Step


def test_stored_lists_follow_the_placement_and_outlast_its_removal(settings):
    settings = settings.model_copy(update={"list_placement": "home"})

    def place(**placements):
        store.placements.replace(store.placements.read(), placements)

    def listed():
        clicks = [{"user": f"u{n}", "item": "soap"} for n in range(20)]
        step.run(to_events(clicks, settings))
        lists = (stored_list(store, click["user"])["items"] for click in clicks)
        return {tuple(entry["item"] for entry in each) for each in lists}

    cheap, dear = SitePlacement(filter="price < 5"), SitePlacement(filter="price > 5")
    with Store.open(settings) as store:
        with pytest.raises(HeadraceError, match=r"list_placement: .*'home'.*headrace placements"):
            Step(store, settings, Counters())
        store.catalog.write(
            Listing(i, attributes={"price": p}) for i, p in [("tea", 1), ("pot", 9)]
        )
        place(home=cheap)
        with closing(Step(store, settings, Counters())) as step:
            assert listed() == {("tea",)}
            place(
                home=SitePlacement(variants=(Variant("a", 0.5), Variant("b", 0.5))), a=cheap, b=dear
            )
            assert listed() == {("tea",), ("pot",)}
            for answer in (stored_list(store, f"u{n}") for n in range(20)):
                assert answer["variant"] == {"tea": "a", "pot": "b"}[answer["items"][0]["item"]]
            place(home=dear)
            assert listed() == {("pot",)}
            place(home=SitePlacement(filter="price < param.budget"))
            with pytest.raises(HeadraceError, match=r"list_placement is .home.*param.budget"):
                Step(store, settings, Counters())
            assert listed() == {("pot",)}
            place()
            assert listed() == {("pot",)}
