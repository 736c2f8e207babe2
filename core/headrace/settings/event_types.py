"""What the usual names of event types mean."""

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from itertools import product

CLICK = "click"
STANDARD_TYPES = {"view", CLICK, "cart", "purchase", "rating", "dislike"}


def event_type(name: str) -> str:
    """No type is a click. The standard types are known in any letter case."""
    name = name.strip() or CLICK
    return name.lower() if name.lower() in STANDARD_TYPES else name


def plain(name: str) -> str:
    """A name without its letter case and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


class StandardType(IntEnum):
    OTHER = 0
    VIEW = 1
    CLICK = 2
    LIKE = 3
    CART = 4
    PURCHASE = 5
    RATING = 6
    DISLIKE = 7
    IMPRESSION = 8
    NEUTRAL = 9
    """A step that says nothing new of taste, such as one of a checkout."""
    UNLIKE = 10
    REMOVE_FROM_CART = 11
    REFUND = 12


UNDOES = {
    StandardType.UNLIKE: StandardType.LIKE,
    StandardType.REMOVE_FROM_CART: StandardType.CART,
    StandardType.REFUND: StandardType.PURCHASE,
}

_USUAL_NAMES = {
    StandardType.VIEW: """
        view views viewed pv page_view page_viewed view_item item_view item_viewed view_product
        product_view product_viewed viewed_product view_content content_view content_viewed
        detail detail_view product_detail detail_page_view read article_view article_read
        play plays played watch watched listen listened stream media_play media_complete
        video_play video_view video_start video_complete video_playback_started
        video_playback_completed video_content_started video_content_completed""",
    StandardType.CLICK: """
        click clicks clicked tap select_item select_content list_click item_click item_clicked
        product_click product_clicked""",
    StandardType.LIKE: """
        like likes liked fav favorite favourite favorited favourited add_to_favorites bookmark
        save saved thumbs_up upvote wishlist add_to_wishlist added_to_wishlist add_to_watchlist
        add_to_list product_added_to_wishlist""",
    StandardType.CART: """
        cart carts basket add_cart cart_add add_to_cart added_to_cart add_to_basket add_to_bag
        product_added product_added_to_cart wishlist_product_added_to_cart""",
    StandardType.PURCHASE: """
        purchase purchases purchased buy bought order orders ordered transaction transaction_item
        order_completed completed_order order_placed place_order placed_order ordered_product
        product_purchased purchase_complete checkout_completed complete_payment
        ecommerce_purchase""",
    StandardType.RATING: "rating ratings rate rated review product_reviewed",
    StandardType.DISLIKE: "dislike disliked thumbs_down downvote not_interested",
    StandardType.IMPRESSION: """
        impression impressions product_impression item_impression shown view_item_list list_view
        product_list_viewed view_promotion promotion_viewed promo_view collection_viewed
        category_page_view home_page_view search view_search_results products_searched
        search_submitted""",
    StandardType.NEUTRAL: """
        view_cart cart_viewed shopping_cart_page_view begin_checkout initiate_checkout
        checkout_started checkout_step checkout_step_viewed checkout_step_completed
        add_shipping_info add_payment_info payment_info_entered payment_info_submitted
        pause skip video_progress""",
    StandardType.UNLIKE: """
        unlike unliked unfav unfavorite unfavourite unsave remove_from_favorites
        remove_from_wishlist remove_from_watchlist product_removed_from_wishlist""",
    StandardType.REMOVE_FROM_CART: """
        remove_from_cart removed_from_cart cart_remove remove_cart remove_from_basket
        remove_from_bag product_removed product_removed_from_cart""",
    StandardType.REFUND: """
        refund refunds refunded return returns returned cancel canceled cancelled cancellation
        order_refunded order_returned order_canceled order_cancelled cancel_order
        refunded_order cancelled_order product_returned""",
}
_TYPES = {name: kind for kind, names in _USUAL_NAMES.items() for name in names.split()}
_BY_LETTERS = {plain(name): name for name in _TYPES}


def usual_name(name: str) -> str | None:
    """The known name that has these letters, whatever their case and punctuation."""
    return _BY_LETTERS.get(plain(name))


def standard_type(name: str) -> StandardType:
    return _TYPES.get(usual_name(name) or "", StandardType.OTHER)


@cache
def usual_spellings() -> dict[str, str]:
    """Each known name by the ways in which it is written.

    A history holds only the hash of a type's text, so it is recognised by trying these.
    """
    return {spelling: name for name in _TYPES for spelling in _spellings(name.split("_"))}


def _spellings(words: list[str]) -> Iterator[str]:
    mixed = product(*((word, word.title()) for word in words))
    for cased in (*mixed, [word.upper() for word in words]):
        yield from (gap.join(cased) for gap in ("", *"_- .:/"))
