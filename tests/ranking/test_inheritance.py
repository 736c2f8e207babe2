"""A placement whose base is another of the site's placements."""

import pytest

from headrace import HeadraceError
from headrace.data.query import Query
from headrace.placements.definition import Boost, SitePlacement, Variant
from headrace.store.placements import PlacementSet
from ranking.test_parameters import listed, shop  # noqa: F401

S3 = {"placement": "store", "params": {"store": "s3"}}


@pytest.fixture
def site(shop):  # noqa: F811
    shop.set_placement("home", {"filter": "price < 50"})
    shop.set_placement("store", {"base": "home", "filter": "stores = param.store"})
    return shop


def test_both_filters_apply_and_a_change_to_the_base_reaches_every_heir(site):
    site.set_placement("grandchild", {"base": "store", "filter": "price > 5"})
    assert listed(site, **S3) == [3, 23, 43]
    site.set_placement("home", {"filter": "price < 30"})
    assert listed(site, **S3) == [3, 23]
    assert listed(site, **S3 | {"placement": "grandchild"}) == [23]


def test_an_heirs_pin_comes_first_and_an_inherited_one_obeys_the_heirs_filter(site):
    pins = [{"item": item, "position": at + 1, "always": True} for at, item in enumerate("345")]
    site.set_placement("home", {"pins": pins, "boosts": [{"where": "price = 83", "by": 1e6}]})
    own = {"base": "home", "filter": "stores = param.store"}
    site.set_placement("store", own)
    assert [entry.item for entry in site.recommend("ann", 2, **S3)] == ["3", "83"]
    site.set_placement("store", own | {"pins": [{"item": "63", "position": 1}]})
    assert [entry.item for entry in site.recommend("ann", 2, **S3)] == ["63", "83"]


@pytest.mark.parametrize(
    ("name", "rules", "message"),
    [
        ("home", {"base": "store"}, "cycle"),
        ("home", {"base": "home"}, "cycle"),
        ("home", None, "'store': base: there is no placement named 'home'"),
        ("home", {"filter": " OR ".join(["price < 1"] * 39)}, "'store': base: .* at most 120"),
        ("open", {"base": "home", "public": True}, "visitors would get the rules of 'home'"),
    ],
)
def test_a_change_that_would_break_or_expose_a_base_is_refused(site, name, rules, message):
    with pytest.raises(HeadraceError, match=message):
        site.set_placement(name, rules)
    assert listed(site, **S3) == [3, 23, 43]


def test_inherited_boosts_count_towards_the_limit(site):
    site.set_placement("store", {"base": "home", "boosts": [{"where": "price < 1", "by": 2}]})
    with pytest.raises(HeadraceError, match="over 20 boosts"):
        site.set_placement("home", {"boosts": [{"where": "price < 2", "by": 2}] * 20})


@pytest.mark.parametrize("base_of_variant", ["home", "de"])
def test_an_heirs_experiment_and_its_winner_follow_the_base(base_of_variant):
    boosts = (Boost("price < 1", 2),)
    wanted = {
        "home": SitePlacement("latest", "stock > 0"),
        "de": SitePlacement("home", "de", variants=(Variant("b", 0.5),)),
        "b": SitePlacement(base_of_variant, boosts=boosts),
    }
    first = PlacementSet().followed_by(wanted, 1)
    second = first.followed_by(wanted | {"home": SitePlacement("latest", "stock > 5")}, 2)
    ended, running = second.experiments
    assert ended.end and not running.end
    assert all(each.base == "latest" and "stock > 5" in each.filter for each in running.rules)
    kept = second.keeping(running, "b", 3).current
    assert kept["de"] == SitePlacement("home", "de", boosts)
    assert Query(placement="de").resolved(kept).filters == ("(stock > 5) AND (de)",)
