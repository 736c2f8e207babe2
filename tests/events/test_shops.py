import gzip
import re

import pytest

from headrace.data.catalog import Listing
from headrace.errors import HeadraceError
from headrace.events.catalogs.files import read_listings
from headrace.settings import Settings

SHOPIFY_ROWS = """\
cap,Cap,Fjell,Apparel > Hats,Caps,"wool, warm",TRUE,Size,S,C-S,shopify,0,deny,24.00,,a.jpg,9,active
cap,,,,,,,,L,'0042,shopify,3,deny,18.00,24.00,b.jpg,9,
cap,,,,,,,,,,,,,,,c.jpg,,
pot,Pot,Leir,,Pots,,TRUE,Title,Default Title,P,,0,deny,7.50,,,2,draft
pan,Pan,Leir,,Pots,,FALSE,Title,Default Title,N,shopify,0,continue,9.00,,,2,active
"""
OLD_HEADER = (
    "Handle,Title,Vendor,Product Category,Type,Tags,Published,Option1 Name,Option1 Value,"
    "Variant SKU,Variant Inventory Tracker,Variant Inventory Qty,Variant Inventory Policy,"
    "Variant Price,Variant Compare At Price,Image Src,Cost per item,Status\n"
)
NEW_HEADER = (
    "URL handle,Title,Vendor,Product category,Type,Tags,Published on online store,Option1 name,"
    "Option1 value,SKU,Inventory tracker,Inventory quantity,Continue selling when out of stock,"
    "Price,Compare-at price,Product image URL,Cost per item,Status\n"
)
WOOCOMMERCE = """\
ID,Type,SKU,Name,Published,Visibility in catalog,Date sale price ends,In stock?,Stock,\
Sale price,Regular price,Categories,Images,Parent,Download 1 URL,Attribute 1 name,\
Attribute 1 value(s)
2,variation,,Sock - Red,1,visible,,1,parent,"4,50",6,,,sock,,Colour,Red
1,variable,sock,Sock,1,visible,,1,8,,,"Wear > Socks, Bits\\, Bobs &amp; Co","a.jpg, b.jpg",,,\
Colour,"Red, Grey"
3,variation,sock-g,Sock - Grey,0,visible,,1,,,1,,,sock,,Colour,Grey
4,variable,,Coat,0,visible,,0,,,,Wear,,,,,
5,variation,coat-s,Coat - S,1,visible,,0,'-2,,90,,,id:4,,,
6,"simple, downloadable",map,Map,'-1,visible,2020-01-31 23:59:59,backorder,,1,3,,,,paid.pdf,,
7,simple,bag,Bag,1,hidden,,1,,,5,,,,,,
"""
GOOGLE = 'xmlns:g="http://base.google.com/ns/1.0"'
ELEMENTS = """
<g:id>T-1</g:id><title><![CDATA[Tea & cup]]></title><g:item_group_id>T</g:item_group_id>
<g:shipping><g:country>GB</g:country><g:price>4.95 GBP</g:price></g:shipping>
<g:price>15.00 GBP</g:price><g:sale_price>12.00 GBP</g:sale_price>
<g:product_type>Home &gt; Cups</g:product_type><g:product_type>Gifts>Small</g:product_type>
<g:availability>out of stock</g:availability><g:image_link>t.jpg</g:image_link>
<g:cost_of_goods_sold>3.00 GBP</g:cost_of_goods_sold><g:color>Blue</g:color>
"""
RSS = f"""<?xml version="1.0"?><rss {GOOGLE}><channel><title>Shop</title>
<item><link>/t</link>{ELEMENTS}</item></channel></rss>"""
ATOM = f"""<feed xmlns="http://www.w3.org/2005/Atom" {GOOGLE}><id>shop</id>
<entry><link href="/t"/>{ELEMENTS}<id>tag:shop,1</id></entry></feed>"""
TSV = """\
id\ttitle\titem group id\tprice\tsale price\tproduct type\tavailability\timage link\tlink\tcolor
T-1\tTea & cup\tT\t15.00 GBP\t12.00 GBP\tHome > Cups,Gifts > Small\tout_of_stock\tt.jpg\t/t\tBlue
"""


@pytest.fixture
def read(tmp_path):
    def read(content, item=None, refused=()):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        file = read_listings(tmp_path / "file", Settings(), item)
        assert [refusal.position for refusal in file.refusals] == list(refused)
        return {edit.item: edit.onto(None) for edit in file.edits}

    return read


def told(listing, *names):
    return tuple(map(listing.attributes.get, names))


@pytest.mark.parametrize(("header", "handle"), [(OLD_HEADER, "Handle"), (NEW_HEADER, "URL handle")])
def test_a_shopify_product_has_its_variants_lowest_price_and_is_in_stock_if_one_is(
    read, header, handle
):
    items = read(header + SHOPIFY_ROWS, handle)
    attributes = {"size": ("S", "L"), "brand": "Fjell", "tags": ("wool", "warm"), "image": "a.jpg"}
    attributes |= {"price": 18, "in_stock": True}
    assert items["cap"] == Listing("cap", "Cap", ("Caps", "Apparel > Hats"), attributes, "cap")
    assert [item for item in items if items[item].hidden] == ["pot", "pan"]
    assert told(items["pot"], "in_stock", "title") == (True, None)
    assert told(items["pan"], "in_stock") == (True,)


def test_shopify_variants_take_after_their_product_in_any_order_of_rows(read):
    rows = "".join(reversed(SHOPIFY_ROWS.splitlines(keepends=True)))
    items = read(OLD_HEADER + rows, "Variant SKU")
    assert items.keys() == {"C-S", "0042", "P", "N"}
    assert (items["0042"].title, items["0042"].group) == ("Cap", items["C-S"].group)
    assert told(items["0042"], "size", "price", "brand", "in_stock") == ("L", 18, "Fjell", True)
    assert told(items["C-S"], "size", "price", "in_stock") == ("S", 24, False)


def test_a_shopify_export_with_no_skus_needs_no_flag(read):
    rows = "Handle,Title,Variant SKU,Variant Price\ncap,Cap,,5\ncap,,,6\n"
    assert read(rows)["cap"].title == "Cap"
    assert not read(rows, "Variant SKU", refused=[2, 3])


def test_woocommerce_variations_take_after_their_parent(read):
    items = read(WOOCOMMERCE, "ID")
    assert items["2"].categories == items["1"].categories == ("Wear > Socks", "Bits, Bobs & Co")
    assert items["1"].group == items["2"].group != items["4"].group == items["5"].group
    assert told(items["1"], "price", "colour") == (4.5, ("Red", "Grey"))
    assert told(items["2"], "price", "image") == (4.5, "a.jpg")
    assert {item for item in items if not items[item].hidden} == {"1", "2"}
    assert told(items["5"], "in_stock") == (False,)
    assert items["6"].attributes == {"price": 3, "in_stock": True}


def test_a_variant_without_its_product_is_refused(read):
    rows = "".join(SHOPIFY_ROWS.splitlines(keepends=True)[1:])
    assert read(OLD_HEADER + rows, "Handle", refused=[2, 3]).keys() == {"pot", "pan"}
    assert "5" not in read(WOOCOMMERCE.replace("id:4", "id:40"), "ID", refused=[6])


def test_an_unknown_word_neither_shows_nor_sells_out(read):
    assert read(WOOCOMMERCE.replace("hidden", "oculto"), "ID")["7"].hidden
    assert told(read(TSV.replace("out_of_stock", "auf Lager"))["T-1"], "in_stock") == (None,)


def test_two_ids_are_named_and_each_flag_settles_it(read):
    with pytest.raises(HeadraceError, match="WooCommerce export with 2 ids") as caught:
        read(WOOCOMMERCE)
    by_id, by_sku = re.findall(r'--item-column "(.*?)"', str(caught.value))
    assert read(WOOCOMMERCE, by_id).keys() == set("1234567")
    assert read(WOOCOMMERCE, by_sku).keys() == {"sock", "sock-g", "coat-s", "map", "bag"}


@pytest.mark.parametrize(
    "content",
    [RSS, ATOM, TSV, gzip.compress(RSS.encode()), ATOM.encode("utf-16"), "\ufeff" + RSS],
    ids=["rss", "atom", "tsv", "gzip", "utf-16", "bom"],
)
def test_every_form_of_a_google_feed_gives_the_same_item(read, content):
    (tea,) = read(content).values()
    assert (tea.item, tea.title, tea.group) == ("T-1", "Tea & cup", "T")
    assert tea.categories == ("Home > Cups", "Gifts > Small")
    assert told(tea, "price", "in_stock") == (12, False)
    assert told(tea, "image", "link", "color") == ("t.jpg", "/t", "Blue")
    assert told(tea, "cost_of_goods_sold", "country") == (None, None)


@pytest.mark.parametrize(
    ("years", "price"), [((2020, 2021), 15), ((2020, 2200), 12), ((2199, 2200), 15)]
)
def test_a_sale_price_counts_only_during_the_sale(read, years, price):
    period = "/".join(f"{year}-02-24T13:00-0800" for year in years)
    dates = f"<g:sale_price_effective_date>{period}</g:sale_price_effective_date></item>"
    assert told(read(RSS.replace("</item>", dates))["T-1"], "price") == (price,)


def test_a_feed_that_drops_a_sale_ends_it(tmp_path):
    listing = None
    for feed in RSS, RSS.replace("<g:sale_price>12.00 GBP</g:sale_price>", ""):
        (tmp_path / "feed").write_text(feed)
        listing = read_listings(tmp_path / "feed", Settings()).edits[0].onto(listing)
    assert told(listing, "price", "sale_price") == (15, None)


def test_a_feed_that_drops_an_expiry_clears_it(tmp_path):
    listing, expiries = None, []
    for more in "<g:expiration_date>2020-01-01</g:expiration_date>", "":
        (tmp_path / "feed").write_text(RSS.replace("</item>", more + "</item>"))
        listing = read_listings(tmp_path / "feed", Settings()).edits[0].onto(listing)
        expiries.append(listing.expires)
    assert expiries == [1_577_836_800, None]


def test_a_structured_title_is_a_title_and_limited_availability_is_in_stock(read):
    parts = "<g:digital_source_type>default</g:digital_source_type><g:content>Tea</g:content>"
    rss = re.sub("<title><!.*?</title>", f"<g:structured_title>{parts}</g:structured_title>", RSS)
    tsv = TSV.replace("title", "structured_title").replace("Tea & cup", 'default:"Tea"')
    for feed in rss, tsv:
        tea = read(re.sub("out.of.stock", "limited_availability", feed))["T-1"]
        assert (tea.title, *told(tea, "in_stock")) == ("Tea", True)


def test_shopify_without_quantities_knows_only_what_is_always_in_stock(read):
    rows = "Handle,Title,Variant Inventory Tracker,Variant Inventory Policy,Variant Price\n"
    items = read(rows + "a,A,shopify,continue,1\nb,B,,deny,1\nc,C,shopify,deny,1\nc,,,,\n")
    assert [each.attributes.get("in_stock") for each in items.values()] == [True, True, None]


def test_a_magento_export_has_variants_and_a_store_view_erases_nothing(read):
    items = read(
        "sku,store_view_code,categories,product_websites,name,product_online,visibility,price,"
        "cost,configurable_variations\n"
        "bib-m,,Kids,base,Bib M,1,Not Visible Individually,8.000000,2,\n"
        'bib,,"Kids,Sale",base,Bib,1,"Catalog, Search",8.000000,2,"sku=bib-m,size=M"\n'
        "bib,fr,,,Bavoir,,,,,\n"
        "top,,Kids,base,Top,2,Catalog,3.000000,1,\n"
        "pin,,Kids,base,Pin,1,Not Visible Individually,1.000000,1,\n"
    )
    assert (items["bib"].title, items["bib"].categories) == ("Bib", ("Kids", "Sale"))
    assert told(items["bib"], "price", "cost") == (8, None)
    assert (items["bib"].group, items["bib-m"].group) == (None, "bib")
    assert {item for item in items if items[item].hidden} == {"top", "pin"}


@pytest.mark.parametrize(
    ("header", "variant", "yes", "no"),
    [
        (
            "Item Type,Product ID,Product Name,Product Code/SKU,Price,Product Visible?",
            "  SKU",
            *"YN",
        ),
        ("Item,ID,Name,SKU,Price,Is Visible", "Variant", "TRUE", "FALSE"),
    ],
)
def test_a_bigcommerce_variant_belongs_to_the_product_above_it(read, header, variant, yes, no):
    rows = f"{header}\nProduct,1,Jar,J,4.00,{no}\n{variant},2,,J-L,,\nImage,9,,,,\n"
    rows += f"Product,2,Lid,L,1.00,{yes}\n"
    found = [(each.item, each.hidden, *told(each, "price")) for each in read(rows).values()]
    assert found == [("1", True, 4), ("2", False, 1)]
    large = read(rows, header.split(",")[3])["J-L"]
    assert (large.title, large.group, large.hidden, *told(large, "price")) == ("Jar", "J", True, 4)


def test_a_feed_of_ids_and_titles_is_enough(read):
    feed = f"<rss {GOOGLE}>\n<item>\n<g:id>7</g:id>\n<g:title>Jug</g:title>\n</item>\n</rss>\n"
    assert read(feed) == {"7": Listing("7", "Jug")}


def test_a_bad_price_costs_only_its_row(read):
    assert list(read(TSV + "T-2\tPot\t\tfree\t\t\t\t\t\t\n", refused=[3])) == ["T-1"]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("<!DOCTYPE html>\n<html>\n<p>\nid\n</p>\n</html>\n", "(?i)HTML"),
        ('<?xml version="1.0"?>\n<urlset>\n<item>\n<id>1</id>\n</item>\n</urlset>\n', "XML"),
        ("<rss><channel><item><title>News</title></item></channel></rss>", "without the namespace"),
        ('<!DOCTYPE rss [<!ENTITY a "aaa">]>' + RSS[21:].replace("Blue", "&a;"), "DOCTYPE"),
        ('<!DOCTYPE rss [<!ENTITY a SYSTEM "file">]>' + RSS[21:].replace("Blue", "&a;"), "DOCTYPE"),
        ("Name,Lineitem name,Id\n#1001,Cap,55\n", "export of orders"),
        ("PHP Notice\n<rss>\n<item>\n<g:id>1</g:id>\n</item>\n</rss>\n", "XML with text before"),
        ("product:\n  - id: 1\n", "YAML"),
        (RSS[:-10], "cut short"),
        (RSS.replace("Blue", "Blue " * 10**6), "no whole product in 4 MB"),
    ],
    ids=[
        "html",
        "sitemap",
        "news",
        "entity",
        "external",
        "orders",
        "notice",
        "yaml",
        "cut",
        "huge",
    ],
)
def test_what_is_no_catalogue_is_refused_by_its_name(read, content, name):
    with pytest.raises(HeadraceError, match=name):
        read(content)
