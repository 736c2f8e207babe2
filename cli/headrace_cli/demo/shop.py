"""A simulated shop: a generated log of any size, with structure that a recommender can find.

Tastes: a shopper favours two aisles and one brand. Sequences: a visit walks along one aisle, from
the tent to the sleeping bag. Trends: every few hours another item is the fad.
"""

import numpy as np
import polars as pl

from headrace.arrays import Longs
from headrace.data.catalog import Listing

DEPARTMENTS = (
    "tent, sleeping bag, sleeping mat, camp stove, lantern, backpack",
    "espresso machine, coffee grinder, coffee beans, tamper, milk jug, espresso cups",
    "running shoes, running socks, running shorts, rain jacket, sports watch, water bottle",
    "raised bed, compost, tomato seeds, trowel, watering can, pruning shears",
    "camera, zoom lens, memory card, tripod, camera bag, flash",
    "stand mixer, mixing bowl, cake tin, cooling rack, piping bag, cake stand",
    "road bike, helmet, bike lock, bike lights, tyre pump, saddle bag",
    "guitar, guitar strings, tuner, capo, amplifier, guitar case",
)
PRODUCTS = [department.split(", ") for department in DEPARTMENTS]
CATEGORIES = ("Camping", "Coffee", "Running", "Garden", "Photo", "Baking", "Cycling", "Music")
BRANDS = ("Alder", "Birch", "Cedar", "Elm", "Hazel", "Larch", "Maple", "Rowan")
PRODUCTS_AN_AISLE = len(PRODUCTS[0])
AISLE = PRODUCTS_AN_AISLE * len(BRANDS)
EVENT_SHARES = {"view": 0.3, "click": 0.55, "cart": 0.1, "purchase": 0.05}

MEAN_VISIT = 5
HOUR = 3_600_000
SPAN = 30 * 24 * HOUR
FAD_SPAN = 6 * HOUR


def simulate(
    events: int = 60_000,
    users: int = 4_000,
    items: int = 384,
    seed: int = 0,
    end: float = 1_767_225_600,
) -> pl.DataFrame:
    """Exactly `events` rows, among at most so many users and items, in the 30 days before `end`.

    Columns: user, item, event, and timestamp in Unix milliseconds, rising strictly, so that no
    two rows are the same event. `end` is in Unix seconds.
    """
    random = np.random.default_rng(seed)
    begins = random.random(events) < 1 / MEAN_VISIT
    begins[:1] = True
    visit = np.cumsum(begins) - 1
    visits = int(begins.sum())

    def along_visit(steps: Longs) -> Longs:
        total = np.cumsum(steps)
        total -= total[begins][visit]
        return total

    shopper = _skewed(random, users, visits)
    time = random.integers(SPAN, size=visits)[visit]
    time += along_visit(random.integers(5_000, 120_000, events))

    aisles = -(-items // AISLE)
    favourites = _skewed(random, aisles, 2 * users).reshape(users, 2)
    aisle = favourites[shopper, (random.random(visits) < 0.3).astype(int)]
    aisle = np.where(random.random(visits) < 0.85, aisle, _skewed(random, aisles, visits))
    product = _skewed(random, PRODUCTS_AN_AISLE, visits)[visit]
    product += along_visit(random.choice(3, events, p=[0.15, 0.7, 0.15]))
    brand = random.integers(len(BRANDS), size=users)[shopper][visit]
    brand = np.where(random.random(events) < 0.6, brand, _skewed(random, len(BRANDS), events))
    item = (aisle[visit] * AISLE + product % PRODUCTS_AN_AISLE * len(BRANDS) + brand) % items
    fads = random.integers(items, size=time.max(initial=0) // FAD_SPAN + 1)
    item = np.where(random.random(events) < 0.04, fads[time // FAD_SPAN], item)

    order = np.argsort(time, kind="stable")
    row = np.arange(events)
    time = np.maximum.accumulate(time[order] - row) + row
    kind = random.choice(len(EVENT_SHARES), events, p=list(EVENT_SHARES.values()))
    return pl.DataFrame(
        {
            "user": ("shopper-" + pl.int_range(users, eager=True).cast(str))[shopper[visit][order]],
            "item": pl.Series(map(item_name, range(items)))[item[order]],
            "timestamp": time - time.max(initial=0) + int(end * 1000),
            "event": pl.Series(list(EVENT_SHARES))[kind],
        }
    )


def item_name(item: int) -> str:
    """Past the first aisle of each department, names carry a model number.

    >>> item_name(0), item_name(9), item_name(384)
    ('Alder tent', 'Birch sleeping bag', 'Alder tent 2')
    """
    aisle, place = divmod(item, AISLE)
    model, department = divmod(aisle, len(PRODUCTS))
    product, brand = divmod(place, len(BRANDS))
    name = f"{BRANDS[brand]} {PRODUCTS[department][product]}"
    return f"{name} {model + 1}" if model else name


def catalogue() -> list[Listing]:
    """The items of the shop at its default size."""
    listings = []
    for item in range(AISLE * len(PRODUCTS)):
        name, brand = item_name(item), BRANDS[item % len(BRANDS)]
        listings.append(Listing(name, name, (CATEGORIES[item // AISLE],), {"brand": brand}))
    return listings


def _skewed(random: np.random.Generator, choices: int, size: int) -> Longs:
    """Numbers below `choices` with a long tail: the chance of n falls as 1/sqrt(n)."""
    return (choices * random.random(size) ** 2).astype(np.int64)
