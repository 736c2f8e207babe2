"""What the columns of each shop's export mean."""

from typing import NamedTuple

from headrace.events.cells.values import NO, YES


class ShopLayout(NamedTuple):
    """Each text that lists columns has their names, best first, with spaces between them."""

    name: str
    signature: tuple[str, ...]
    """A file has this layout if it has a column from each of these lists."""
    definitions: dict[str, str | tuple[str, ...]]
    """By meaning: columns, of which a row's first filled one counts; or conditions, of which one
    must hold. A condition may name a column or an earlier meaning."""
    ids: str
    """The columns that a site's events may know an item by."""
    references: dict[str, str]
    """The meanings by which `parent` names a product, and the prefix of each."""
    keeps_others: bool = False
    """Whether other columns become attributes. In an export they may hold private data."""
    separator: str = ","
    """Between two categories."""


_YES = "('true', 'yes', 'y', '1', 'wahr', 'vrai', 'verdadero')"
_INVISIBLE = f"lower(visible) NOT IN {_YES}"
_SHOPIFY = ShopLayout(
    "a Shopify export",
    signature=(
        "handle url_handle",
        "option1_value variant_sku variant_price published_on_online_store",
    ),
    definitions={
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
        "untracked": ("tracker IS NULL",),
        "in_stock": (
            "stock > 0 OR (untracked AND price IS NOT NULL) IS TRUE"
            " OR (backorders OR lower(backorders) = 'continue') IS TRUE",
        ),
        "visible": "published published_on_online_store",
        "hidden": (_INVISIBLE, "lower(status) != 'active'"),
        "is_variant": ("title IS NULL",),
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
    definitions={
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
        "in_stock": "in_stock",
        "visible": "published",
        "visibility": _VISIBILITY,
        "hidden": (_INVISIBLE, "lower(visibility) NOT IN ('visible', 'catalog')"),
        "is_variant": ("parent IS NOT NULL",),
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
    definitions={
        "parent": "item_group_id",
        "title": "title",
        "structured_title": "structured_title structured_title_digital_source_type_content",
        "paths": "product_type",
        "taxonomy": "google_product_category",
        "brand": "brand",
        "image": "image_link",
        "price": "price",
        "sale_price": "sale_price",
        "sale_period": "sale_price_effective_date",
        "in_stock": "availability",
    },
    ids="id item item_id product_id sku",
    references={},
    keeps_others=True,
)
_MAGENTO = ShopLayout(
    "a Magento export",
    signature=("sku", "store_view_code attribute_set_code", "product_online product_websites"),
    definitions={
        "skip": ("store_view_code IS NOT NULL AND product_websites IS NULL",),
        "variants": "configurable_variations",
        "title": "name",
        "categories": "categories",
        "image": "base_image",
        "price": "price",
        "sale_price": "special_price",
        "sale_start": "special_price_from_date",
        "sale_end": "special_price_to_date",
        "in_stock": "is_in_stock",
        "hidden": ("product_online != 1",),
        "hidden_alone": ("lower(visibility) IN ('not visible individually', '1')",),
    },
    ids="sku",
    references={"item": ""},
    keeps_others=True,
)
_BIGCOMMERCE = ShopLayout(
    "a BigCommerce export",
    signature=(
        "item_type item",
        "product_id id",
        "product_visible is_visible",
        "product_code_sku sku",
    ),
    definitions={
        "row": "item_type item",
        "skip": ("lower(row) NOT IN ('product', 'sku', 'variant')",),
        "is_variant": ("lower(row) != 'product'",),
        "id": "product_id id",
        "title": "product_name name",
        "categories": "category categories",
        "brand": "brand_name",
        "price": "price",
        "sale_price": "sale_price",
        "visible": "product_visible is_visible",
        "hidden": (_INVISIBLE, f"lower(allow_purchases) NOT IN {_YES}"),
    },
    ids="product_id id",
    references={"item": ""},
    keeps_others=True,
    separator=";",
)
SHOPS = _SHOPIFY, _BIGCOMMERCE, _MAGENTO, _WOOCOMMERCE, _GOOGLE
GOOGLE_PREFIX = "g:"
PRIVATE_COLUMNS = "cost_of_goods_sold auto_pricing_min_price cost cost_price"

# What shops write in the column that means `in_stock`.
IN_STOCK = YES | {"instock", "backorder", "preorder", "availablefororder", "limitedavailability"}
SOLD_OUT = NO | {"outofstock", "discontinued"}
