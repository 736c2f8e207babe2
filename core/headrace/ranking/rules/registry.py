"""The rules that a list obeys, in the order in which they are applied."""

from headrace.conditions.condition import Condition
from headrace.data.query import Query
from headrace.ranking.rules.base import Rule
from headrace.ranking.rules.boosts import BoostRule
from headrace.ranking.rules.diversity import DiversityRule
from headrace.ranking.rules.exploration import ExplorationRule
from headrace.ranking.rules.fatigue import FatigueRule
from headrace.ranking.rules.filters import FilterRule
from headrace.ranking.rules.pins import PinRule
from headrace.ranking.rules.similar import SimilarRule
from headrace.ranking.rules.storefronts import StorefrontRule
from headrace.ranking.rules.variants import VariantRule
from headrace.ranking.rules.verification import VerificationRule
from headrace.ranking.site import Site

RULES: tuple[type[Rule], ...] = (
    FilterRule,
    VerificationRule,
    StorefrontRule,
    PinRule,
    BoostRule,
    FatigueRule,
    ExplorationRule,
    DiversityRule,
    SimilarRule,
    VariantRule,
)


def rules_for(site: Site, query: Query) -> list[Rule]:
    check_params(query)
    return [kind(site, query) for kind in RULES if kind.applies(site, query)]


def check_params(query: Query) -> None:
    """Also for a boost that is not in force, so that requests do not begin to fail at its start."""
    for condition in conditions_of(query):
        condition.given(query.params)


def conditions_of(query: Query) -> list[Condition]:
    return [condition for kind in RULES for condition in kind.conditions(query)]
