"""Finding the mistakes in a site's placements before they are stored."""

from collections.abc import Iterable

from headrace.data.query import Query
from headrace.errors import HeadraceError
from headrace.outcomes.experiments import planned
from headrace.placements.built_in import placement_named, window_days
from headrace.placements.definition import SitePlacement, SitePlacements
from headrace.placements.inheritance import lineage, with_inherited
from headrace.ranking.many_lists import arms_of
from headrace.ranking.rules.base import within
from headrace.ranking.rules.registry import RULES, conditions_of
from headrace.ranking.site import Site


def check_placements(site: Site, placements: SitePlacements, changed: Iterable[str]) -> None:
    changed = list(changed)
    for name in placements:
        with within(f"placement {name!r}"), within("base"):
            _check_base(name, placements)
            if {*lineage(name, placements)[1:]}.intersection(changed):
                changed.append(name)
    for name in changed:
        if name in placements:
            with within(f"placement {name!r}"):
                _check(site, placements[name])
                with within("base"):  # The two filters may be too much together.
                    _check(site, SitePlacement(filter=with_inherited(name, placements).filter))
    for name, placement in placements.items():
        with within(f"placement {name!r}"), within("variants"):
            _check_variants(name, placement, placements)
            # A variant's filter is joined to the placement's, and the two may be too much together.
            plan = planned(name, placements)
            if plan and {name, *(arm.placement for arm in plan.arms)}.intersection(changed):
                for rules in plan.rules:
                    _check(site, SitePlacement(filter=rules.filter))


def check_stored(name: str, placements: SitePlacements) -> None:
    """Stored lists are made with no request, so their rules cannot read its parameters."""
    if name in placements:
        for query in arms_of(Query(placement=name), placements):
            if read := [param for each in conditions_of(query) for param in each.params]:
                raise HeadraceError(
                    f"list_placement is {name!r}, and stored lists have no request to give its "
                    f"param.{read[0]}; read the parameter in another placement"
                )


def _check(site: Site, placement: SitePlacement) -> None:
    if placement.window is not None:
        window_days(placement.window)
    with within("fields"):
        site.catalog.check_names(placement.fields)
    for rule in RULES:
        rule.check(site, placement)


def _check_base(name: str, placements: SitePlacements) -> None:
    own = placements[name]
    if own.base not in placements:
        placement_named(own.base, placements)
    elif own.public and not placements[own.base].public:
        raise HeadraceError(
            f'visitors would get the rules of {own.base!r}, so set "public": true on it too'
        )


def _check_variants(name: str, placement: SitePlacement, placements: SitePlacements) -> None:
    names = [variant.placement for variant in placement.variants]
    if len({name, *names}) <= len(names):
        raise HeadraceError("each must be another placement, named once")
    if sum(variant.share for variant in placement.variants) > 1 + 1e-9:
        raise HeadraceError("the shares add up to more than 1")
    if [variant.share for variant in placement.variants] == [1]:
        raise HeadraceError("one with every user leaves nobody to compare them with")
    for other in names:
        if other not in placements:
            placement_named(other, placements)
        elif placements[other].variants:
            raise HeadraceError(f"{other!r} has variants of its own; end that experiment first")
        elif placement.public and not placements[other].public:
            raise HeadraceError(f'visitors would get {other!r}, so set "public": true on it too')
