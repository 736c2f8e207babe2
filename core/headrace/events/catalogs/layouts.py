"""What the columns of each shop's export mean."""

from typing import NamedTuple

from headrace.events.cells.values import NO, YES


class ShopLayout(NamedTuple):
    """Each text that lists columns has their names, best first, with spaces between them."""

    name: str
    signature: tuple[str, ...]
    """A file has this layout if it has a column from each of these lists."""
    columns: dict[str, str]
    """By meaning, the names in old and new exports. A row's first filled one counts."""
    ids: str
    """The columns that a site's events may know an item by."""
    references: dict[str, str]
    """The meanings by which `parent` names a product, and the prefix of each."""
    keeps_others: bool = False
    """Whether other columns become attributes. In an export they may hold private data."""


_SHOPIFY = ShopLayout(
    "a Shopify export",
    signature=(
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
_WOOCOMMERCE = ShopLayout(
    "a WooCommerce export",
    signature=(
        "id sku",
        *(f"{each} {_VISIBILITY}" for each in ("type", "published", "regular_price")),
    ),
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
_GOOGLE = ShopLayout(
    "a Google Merchant feed",
    signature=("id", f"link {_GOOGLES_OWN}", f"availability {_GOOGLES_OWN}"),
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
SHOPS = _SHOPIFY, _WOOCOMMERCE, _GOOGLE
GOOGLE_PREFIX = "g:"
PRIVATE_COLUMNS = "cost_of_goods_sold auto_pricing_min_price"

# What shops write in the columns that mean `published` or `status`, and `availability`.
VISIBLE = YES | {"", "active", "visible", "catalog"}
HIDDEN = NO | {"-1", "-1.0", "2", "draft", "archived", "unlisted", "hidden", "search"}
IN_STOCK = YES | {"instock", "backorder", "preorder", "availablefororder"}
SOLD_OUT = NO | {"outofstock", "discontinued"}
