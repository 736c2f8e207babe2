"""A simulated shop: a generated log of any size, with structure that a recommender can find.

Tastes: a shopper favours two aisles and one brand. Sequences: a visit walks along an aisle, from
the tent to the sleeping bag, and may move on to another. Trends: every few hours another item is
the fad. Orders: an item is bought with those that complete it, and what runs out is bought again.
"""

import numpy as np
import polars as pl

from headrace.arrays import Bools, Longs
from headrace.data.catalog import Listing

DEPARTMENTS = {
    "Camping": "tent, sleeping bag, sleeping mat, camp stove, lantern, backpack",
    "Coffee": "espresso machine, coffee grinder, coffee beans, tamper, milk jug, espresso cups",
    "Running": "running shoes, running socks, running shorts, rain jacket, sports watch, bottle",
    "Garden": "raised bed, compost, tomato seeds, trowel, watering can, pruning shears",
    "Photo": "camera, zoom lens, memory card, tripod, camera bag, flash",
    "Baking": "stand mixer, mixing bowl, cake tin, cooling rack, piping bag, cake stand",
    "Cycling": "road bike, helmet, bike lock, bike lights, tyre pump, saddle bag",
    "Music": "guitar, guitar strings, tuner, capo, amplifier, guitar case",
}
PRICES = (
    (240, 90, 45, 55, 25, 80),
    (420, 130, 14, 22, 16, 24),
    (110, 12, 30, 85, 190, 15),
    (95, 9, 4, 13, 19, 27),
    (760, 480, 28, 70, 50, 120),
    (330, 21, 17, 11, 6, 26),
    (980, 65, 38, 32, 29, 23),
    (350, 9, 18, 12, 160, 75),
)
DAYS_TO_RUN_OUT = {"piping bag": 5, "coffee beans": 7, "compost": 9, "guitar strings": 12}
SIZES = ("S", "M", "L", "XL")
IN_SIZES = ("running shoes", "running socks", "running shorts", "rain jacket", "helmet")
BRANDS = ("Alder", "Birch", "Cedar", "Elm", "Hazel", "Larch", "Maple", "Rowan")
PRODUCTS = [
    (department, name, price)
    for (department, names), prices in zip(DEPARTMENTS.items(), PRICES, strict=True)
    for name, price in zip(names.split(", "), prices, strict=True)
]
PRODUCTS_AN_AISLE = len(PRICES[0])
AISLE = PRODUCTS_AN_AISLE * len(BRANDS)
ITEMS = len(PRODUCTS) * len(BRANDS)

EVENT_SHARES = {"view": 0.32, "click": 0.58, "cart": 0.1}
MEAN_VISIT = 5
MOVES_ON, FOLLOWS_FAD = 0.05, 0.04
"""The chances, at each step of a visit, of a change of aisle and of a glance at the fad."""
CHECKS_OUT, BECOMES_REGULAR = 0.5, 0.7
ADDS = (1, 0.6, 0.4)
"""The chances that an order holds a cart's item, and the next products of its aisle and brand."""

HOUR = 3_600_000
DAY = 24 * HOUR
SPAN = 30 * DAY
FAD_SPAN = 6 * HOUR


def simulate(
    events: int = 60_000,
    users: int = 4_000,
    items: int = ITEMS,
    seed: int = 0,
    end: float = 1_767_225_600,
) -> pl.DataFrame:
    """Exactly `events` rows, among at most so many users and items, in the 30 days before `end`.

    Columns: user, item, event, a purchase's order and price, and timestamp in Unix milliseconds,
    rising strictly, so that no two rows are the same event. `end` is in Unix seconds.
    """
    random = np.random.default_rng(seed)
    visits = _visits(random, events, users, items)
    orders = _orders(random, visits, items)
    purchases = pl.concat([orders, _reorders(random, orders)]).with_columns(
        event=pl.lit("purchase"), order=pl.struct("user", "time").rank("dense")
    )
    log = pl.concat([visits, purchases], how="diagonal").sort("time", maintain_order=True)

    row, item = pl.int_range(pl.len()), pl.col("item")
    time = (pl.col("time") - row).cum_max() + row
    prices = pl.Series(map(_price, range(ITEMS)))
    return log.tail(events).select(
        user=pl.format("shopper-{}", "user"),
        item=pl.lit(pl.Series(map(item_id, range(items)))).gather(item),
        timestamp=time - time.max() + int(end * 1000),
        event="event",
        order=pl.format("order-{}", "order"),
        price=pl.when(event="purchase").then(pl.lit(prices).gather(item % ITEMS)),
    )


def item_id(item: int) -> str:
    """Items are numbered by aisle, then product, then brand. Past `ITEMS` the aisles repeat."""
    return f"sku-{item}"


def catalogue() -> list[Listing]:
    """The items of the shop at its default size.

    >>> catalogue()[9].item, catalogue()[9].title, catalogue()[9].attributes
    ('sku-9', 'Birch sleeping bag', {'brand': 'Birch', 'price': 76.99})
    """
    listings = []
    for item in range(ITEMS):
        (department, name, _), brand = PRODUCTS[item // len(BRANDS)], BRANDS[item % len(BRANDS)]
        title, price = f"{brand} {name}", _price(item)
        listings.append(
            Listing(item_id(item), title, (department,), {"brand": brand, "price": price})
        )
    return listings


def variants() -> list[Listing]:
    """The sizes of the clothes. Each takes its other fields from its product's listing."""
    return [
        Listing(
            f"{product.item}-{size}", f"{product.title}, {size}", (), {"size": size}, product.item
        )
        for product in catalogue()
        if product.title.endswith(IN_SIZES)
        for size in SIZES
    ]


def in_sizes(log: pl.DataFrame) -> pl.DataFrame:
    """As a shop's tracker sends them: a view names the product, and a cart or a purchase a size."""
    size = pl.lit(pl.Series(SIZES)).gather(pl.col("user").hash() % len(SIZES))
    is_sized = pl.col("item").is_in([each.group for each in variants()])
    is_chosen = is_sized & pl.col("event").is_in(["cart", "purchase"])
    return log.with_columns(
        item=pl.when(is_chosen).then(pl.format("{}-{}", "item", size)).otherwise("item")
    )


def _price(item: int) -> float:
    product, brand = divmod(item, len(BRANDS))
    return round(int(PRODUCTS[product][2] * (0.8 + 0.05 * brand)) + 0.99, 2)


def _visits(random: np.random.Generator, events: int, users: int, items: int) -> pl.DataFrame:
    """Views, clicks and carts. A visit is one walk along an aisle, or several."""
    begins = random.random(events) < 1 / MEAN_VISIT
    begins[:1] = True
    turns = begins | (random.random(events) < MOVES_ON)
    visit, walk = np.cumsum(begins) - 1, np.cumsum(turns) - 1
    visits, walks = int(begins.sum()), int(turns.sum())

    shopper = _skewed(random, users, visits)[visit]
    time = random.integers(SPAN, size=visits)[visit]
    time += _sums_since(begins, random.integers(5_000, 120_000, events))

    aisles = -(-items // AISLE)
    favourites = _skewed(random, aisles, 2 * users).reshape(users, 2)
    aisle = favourites[shopper[turns], (random.random(walks) < 0.3).astype(int)]
    by_taste = begins[turns] & (random.random(walks) < 0.85)
    aisle = np.where(by_taste, aisle, _skewed(random, aisles, walks))[walk]
    product = _skewed(random, PRODUCTS_AN_AISLE, walks)[walk]
    product += _sums_since(turns, random.choice(3, events, p=[0.15, 0.7, 0.15]))
    brand = random.integers(len(BRANDS), size=users)[shopper]
    brand = np.where(random.random(events) < 0.6, brand, _skewed(random, len(BRANDS), events))
    item = (aisle * AISLE + product % PRODUCTS_AN_AISLE * len(BRANDS) + brand) % items
    fads = random.integers(items, size=time.max(initial=0) // FAD_SPAN + 1)
    item = np.where(random.random(events) < FOLLOWS_FAD, fads[time // FAD_SPAN], item)

    kind = random.choice(len(EVENT_SHARES), events, p=list(EVENT_SHARES.values()))
    event = pl.Series(list(EVENT_SHARES))[kind]
    return pl.DataFrame(
        {"user": shopper, "item": item, "time": time, "event": event, "visit": visit}
    )


def _orders(random: np.random.Generator, visits: pl.DataFrame, items: int) -> pl.DataFrame:
    """Some visits end at the checkout, with what is in the cart and what completes it."""
    checks_out = pl.Series(random.random(len(visits)) < CHECKS_OUT)[visits["visit"]]
    at_checkout = visits.with_columns(pl.col("time").max().over("visit") + 60_000)
    carts = at_checkout.filter(checks_out, event="cart").select("user", "item", "time")
    lines = []
    for ahead, chance in enumerate(ADDS):
        step = ahead * len(BRANDS)
        in_aisle = (pl.col("item") % AISLE + step < AISLE) & (pl.col("item") + step < items)
        added = carts.filter(in_aisle, random.random(len(carts)) < chance)
        lines.append(added.with_columns(pl.col("item") + step))
    return pl.concat(lines).unique(maintain_order=True)


def _reorders(random: np.random.Generator, orders: pl.DataFrame) -> pl.DataFrame:
    """Most buyers of a product that runs out go on buying it, each at a pace of their own."""
    days = pl.Series([DAYS_TO_RUN_OUT.get(name) for _, name, _ in PRODUCTS])
    product = pl.col("item") % ITEMS // len(BRANDS)
    habits = (
        orders.sort("time", maintain_order=True)
        .filter(pl.struct("user", product).is_first_distinct())
        .with_columns(gap=pl.lit(days).gather(product) * DAY)
        .drop_nulls()
    )
    gaps = (habits["gap"] * random.uniform(0.8, 1.2, len(habits))).cast(int)
    times = pl.int_ranges(pl.col("time") + gaps, SPAN, gaps)
    regulars = habits.select("user", "item", time=times)
    regulars = regulars.filter(random.random(len(habits)) < BECOMES_REGULAR)
    return regulars.filter(pl.col("time").list.len() > 0).explode("time")


def _sums_since(starts: Bools, steps: Longs) -> Longs:
    """Running totals that are 0 again at each start."""
    total = np.cumsum(steps)
    total -= total[starts][np.cumsum(starts) - 1]
    return total


def _skewed(random: np.random.Generator, choices: int, size: int) -> Longs:
    """Numbers below `choices` with a long tail: the chance of n falls as 1/sqrt(n)."""
    return (choices * random.random(size) ** 2).astype(np.int64)
