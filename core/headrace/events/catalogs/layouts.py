"""What the columns of each shop's export mean."""

from collections.abc import Iterable
from typing import NamedTuple

from headrace.settings.event_types import plain


class Shop(NamedTuple):
    name: str
    marks: tuple[str, ...]
    """Its files have a column of each of these."""
    columns: dict[str, str]
    """By meaning, the names in old and new exports. A row's first filled one counts."""
    ids: str
    """The columns that a site's events may know an item by."""
    references: dict[str, str]
    """The meanings by which `parent` names a product, and the prefix of each."""
    keeps_others: bool = False
    """A feed is public. An export also holds costs, notes and the links of paid downloads."""


_SHOPIFY = Shop(
    "a Shopify export",
    marks=(
        "handle url_handle",
        "option1_value variant_sku variant_price published_on_online_store",
    ),
    columns={
        "handle": "handle url_handle",
        "parent": "handle url_handle",
        "title": "title",
        "category": "type custom_product_type",
        "taxonomy": "product_category standardized_product_type",
        "brand": "vendor",
        "tags": "tags",
        "image": "variant_image variant_image_url image_src product_image_url",
        "price": "variant_price price",
        "stock": "variant_inventory_qty inventory_quantity",
        "tracker": "variant_inventory_tracker inventory_tracker",
        "backorders": "variant_inventory_policy continue_selling_when_out_of_stock",
        "published": "published published_on_online_store",
        "status": "status",
        **{f"option{n}": f"option{n}_name" for n in range(1, 4)},
        **{f"value{n}": f"option{n}_value" for n in range(1, 4)},
    },
    ids="handle url_handle variant_sku sku item item_id product_id id",
    references={"handle": ""},
)
_VISIBILITY = "visibility_in_catalog visibility_in_catalogue"
_WOOCOMMERCE = Shop(
    "a WooCommerce export",
    marks=("id sku", *(f"{each} {_VISIBILITY}" for each in ("type", "published", "regular_price"))),
    columns={
        "id": "id",
        "sku": "sku",
        "parent": "parent",
        "title": "name",
        "categories": "categories",
        "brand": "brands",
        "tags": "tags",
        "image": "images",
        "price": "regular_price",
        "sale_price": "sale_price",
        "sale_start": "date_sale_price_starts",
        "sale_end": "date_sale_price_ends",
        "availability": "in_stock",
        "published": "published",
        "status": _VISIBILITY,
        **{f"option{n}": f"attribute_{n}_name" for n in range(1, 21)},
        **{f"values{n}": f"attribute_{n}_values" for n in range(1, 21)},
    },
    ids="id sku",
    references={"sku": "", "id": "id:"},
)
_GOOGLES_OWN = "image_link google_product_category sale_price_effective_date"
_GOOGLE = Shop(
    "a Google Merchant feed",
    marks=("id", f"link {_GOOGLES_OWN}", f"availability {_GOOGLES_OWN}"),
    columns={
        "parent": "item_group_id",
        "title": "title",
        "paths": "product_type",
        "taxonomy": "google_product_category",
        "brand": "brand",
        "image": "image_link",
        "price": "price",
        "sale_price": "sale_price",
        "sale_period": "sale_price_effective_date",
        "availability": "availability",
    },
    ids="id item item_id product_id sku",
    references={},
    keeps_others=True,
)
COSTS = "cost_of_goods_sold auto_pricing_min_price"
"""What is private even in a feed."""


def named(names: Iterable[str], usual: str) -> list[str]:
    """Those of the names that are usual ones, in the order of `usual`."""
    spelt = {plain(name.removeprefix("g:")): name for name in names}
    return [spelt[key] for key in map(plain, usual.split()) if key in spelt]


def find_shop(names: list[str]) -> Shop | None:
    shops = _SHOPIFY, _WOOCOMMERCE, _GOOGLE
    return next((shop for shop in shops if all(named(names, mark) for mark in shop.marks)), None)
