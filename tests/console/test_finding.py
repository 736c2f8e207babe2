"""The views Users, Items and Trial visit, in Chromium. Ids differ from titles."""

import re
import time
from urllib.parse import quote

import pytest
import redis
from playwright.sync_api import expect

from chaos.waiting import until
from headrace.client import Client
from headrace_stream.api import serve_in_background

from .conftest import MARKUP, ODD_ID, PHONE, loaded

ICON = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'


def everything_in(settings):
    with redis.Redis.from_url(settings.redis_url.get_secret_value()) as client:
        # Reading a hash can change the order in which it is dumped.
        hashes = {key: client.hgetall(key) for key in client.scan_iter(_type="hash")}
        found = {key: client.dump(key) for key in client.scan_iter()} | hashes
    # Each running process reports there every second.
    return {key: value for key, value in found.items() if not key.endswith(b":processes")}


@pytest.mark.slow
def test_a_trial_visit_by_keyboard_changes_the_list_and_stores_nothing(page, address, shop):
    before = everything_in(shop)
    page.goto(f"{address}/#trial")
    entries = page.locator(".list .link")
    expect(entries).to_have_count(10)
    trending = entries.all_inner_texts()
    entries.first.focus()
    for clicks in 1, 2:
        page.keyboard.press("Enter")
        expect(page.locator(".events li")).to_have_count(clicks)
        loaded(page)
    visited = page.locator(".events a").all_inner_texts()
    assert visited[0] == trending[0]
    assert not set(visited) & set(entries.all_inner_texts())
    expect(page.locator(".list .because").first).to_contain_text(re.compile("|".join(visited)))

    page.get_by_role("button", name="Start again").click()
    expect(page.locator(".events li")).to_have_count(0)
    expect(entries.filter(has_text=visited[0])).to_have_count(1)  # Near ties move with the clock.
    for view in "user/shopper-0", "user/nobody", "item/sku-0":
        page.goto(f"{address}/#{view}")
        page.reload()
        expect(page.locator(".list").last.locator("li")).to_have_count(10)
    time.sleep(0.6)  # The API would have counted its lists by now.
    assert everything_in(shop) == before


def test_typed_text_is_a_search_and_never_a_click(page, address):
    page.goto(f"{address}/#trial")
    loaded(page)
    box = page.get_by_role("combobox")
    box.fill("no such thing")
    box.press("Enter")
    expect(page.locator(".choices")).to_have_text("No item matches.")
    box.fill("birch coffee")
    box.press("Enter")
    expect(page.get_by_role("option", selected=True)).to_contain_text("Birch coffee beans")
    expect(page.locator(".events li")).to_have_count(0)
    box.press("ArrowDown")
    box.press("Enter")
    expect(page.locator(".events a")).to_have_text(["Birch coffee grinder"])
    expect(box).to_be_empty()
    expect(box).to_be_focused()

    box.fill("elm")
    expect(page.get_by_role("option")).to_have_count(8)
    page.keyboard.type(" tent")
    page.keyboard.press("ArrowDown")  # Before the matches of "elm" have given way.
    page.keyboard.press("Enter")
    expect(page.locator(".events a")).to_have_text(["Birch coffee grinder", "Elm tent"])


def test_a_double_click_and_a_slow_link_add_exactly_what_was_chosen(page, address):
    page.goto(f"{address}/#trial")
    entries, visit = page.locator(".list .link"), page.locator(".events a")
    chosen = [entries.first.inner_text()]
    entries.first.click(position={"x": 5, "y": 5})
    expect(entries.first).not_to_have_text(chosen[0])
    page.mouse.down(click_count=2)  # The new list came between the two clicks.
    page.mouse.up(click_count=2)
    assert visit.all_inner_texts() == chosen

    held = []
    page.route("**/v1/recommendations", lambda route: held.append(route))
    for place in 4, 0, 2:
        chosen.append(entries.nth(place).inner_text())
        entries.nth(place).dblclick()
    expect(visit).to_have_text(chosen)
    page.unroute("**/v1/recommendations")
    loaded(page)
    assert visit.all_inner_texts() == chosen
    assert not set(chosen) & set(entries.all_inner_texts())


def test_an_item_is_found_by_title_or_category_and_an_unknown_one_has_no_neighbours(page, address):
    page.goto(f"{address}/#item")
    page.get_by_role("button", name="Coffee 48").click()
    expect(page.locator(".note")).to_contain_text("the first 24 of 48")
    expect(page.locator(".tiles a").first).to_have_text("Alder coffee beans")
    page.get_by_role("combobox").press_sequentially("der ten")
    page.get_by_role("option", name="Alder tent").click()
    expect(page).to_have_title("sku-0 · Items · Headrace")
    expect(page.locator(".list .price").first).to_have_text(re.compile(r"Price \d+\.99"))

    page.goto(f"{address}/#item/lantern")
    expect(page.locator(".empty")).to_contain_text("No item has the id lantern")
    expect(page.locator(".tiles a")).to_have_text([re.compile("lantern")] * 8)
    expect(page.locator(".list")).to_have_count(0)


def test_the_address_holds_a_search_a_visit_and_an_id_with_slashes_and_back_scrolls(page, address):
    page.set_viewport_size(PHONE)
    page.goto(f"{address}/#item")
    page.get_by_role("combobox").fill("cofee")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="cofee")).to_be_visible()
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".tiles li")).to_have_count(48)
    page.reload()
    expect(page.get_by_role("combobox")).to_have_value("cofee")
    link = page.locator(".tiles a").nth(40)
    link.scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    link.click()
    expect(page.get_by_role("heading", name="Similar items")).to_be_visible()
    assert page.evaluate("scrollY") == 0 < scrolled
    page.go_back()
    expect(link).to_be_in_viewport()
    assert page.evaluate("scrollY") == scrolled

    page.goto(f"{address}/#trial?item=sku-0")
    page.locator(".list .link").first.click()
    visit = page.locator(".events a")
    expect(visit).to_have_text(["Alder tent", re.compile(".")])
    titles = visit.all_inner_texts()
    page.reload()
    expect(visit).to_have_text(titles)

    page.goto(f"{address}/#user/shopper-0/1042")
    expect(page.locator(".empty")).to_contain_text("No events are stored for shopper-0/1042")


def test_a_recall_takes_a_product_out_of_the_apis_lists_until_it_is_lifted(page, own_site):
    address, client = own_site
    sizes = [{"item": f"cot-{n}", "title": f"Cot {n}", "group": "cot"} for n in range(3)]
    feed = [sizes[0] | {"hidden": False}, sizes[1], sizes[2] | {"hidden": True}]
    client.put_items([*feed, {"item": "sheet", "title": "Sheet"}])
    client.put_placement("home", {"pins": [{"item": "cot-1", "position": 1, "always": True}]})
    client.send(
        {"user": f"u{n}", "item": item, "event": "purchase", "order": f"o{n}"}
        for n in range(10)
        for item in (f"cot-{n % 3}", "sheet", "pillow")
    )

    def have_cot():
        lists = [
            client.trending(),
            client.recommend("new", placement="home"),
            client.for_items(["sheet"], placement="bought-together"),
        ]
        return {any(each.item.startswith("cot") for each in one.items) for one in lists}

    def panel(title):
        return page.locator(".panel", has=page.get_by_role("heading", name=title, exact=True))

    until(lambda: have_cot() == {True}, "the cot in every list", 30)
    page.goto(f"{address}/#item/cot-0")
    expect(panel("Bought together")).to_contain_text("Sheet")
    expect(panel("Variants").locator(".title")).to_have_text(["Cot 0", "Cot 1", "Cot 2hidden"])
    page.get_by_role("button", name="Take out of all lists").click()
    expect(panel("Recalled")).to_contain_text("cot-2 will stay out of lists, since the catalogue")
    client.put_items([*feed, {"item": "sheet", "title": "Sheet 2"}])
    until(lambda: client.find_items("sheet 2").items, "the next feed", 30)
    assert have_cot() == {False}

    page.get_by_role("link", name="Items", exact=True).click()
    page.get_by_role("button", name="Show what is hidden").click()
    hidden = ["Cot 0recalled", "Cot 1recalled", "Cot 2recalledhidden"]
    expect(page.locator(".tiles .title")).to_have_text(hidden)
    page.get_by_role("link", name="Cot 1").click()
    page.get_by_role("button", name="Lift the recall").click()
    expect(panel("Recall")).to_contain_text("cot-2 is in no list, since the catalogue hides it")
    until(lambda: have_cot() == {True}, "the cot back in every list", 30)
    assert client.item("cot-2").hidden


def test_a_user_is_reached_with_no_id_on_a_phone_by_keyboard(page, address):
    page.set_viewport_size(PHONE)
    page.goto(f"{address}/#user")
    expect(page.locator(".tiles a")).to_have_count(24)
    page.get_by_role("combobox").focus()
    for _ in range(3):  # Past the two odd ids.
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page).to_have_title(re.compile(r"shopper-\d+ · Users"))
    loaded(page)
    for _ in range(5):  # Pause, the box, the generation, the first item, and its reasons.
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("note")).to_contain_text(re.compile(r"score[+\u2212]\d"))
    expect(page.get_by_role("note")).to_be_in_viewport(ratio=1)


def test_an_id_with_a_space_gives_the_user_or_a_hint(page, address):
    page.goto(f"{address}/#user/shopper-0%20")
    expect(page.locator(".empty")).to_contain_text("Did you mean shopper-0, with no space?")
    page.get_by_role("combobox").press("Enter")
    expect(page.locator(".events li").first).to_be_visible()
    assert page.url.endswith("#user/shopper-0")


def test_a_history_says_when_it_is_cut_and_only_allowed_pictures_are_loaded(browser, settings):
    own = {"api_port": 0, "api_image_origins": ["https://cdn.example"], "remake_share": 0}
    with (
        serve_in_background(settings.model_copy(update=own), status=None) as address,
        Client(address, timeout=60) as client,
        browser.new_page() as page,
    ):
        client.put_items({"item": n, "image": f"https://{n}.example/a"} for n in ("cdn", "other"))
        items = [*(f"film-{n}" for n in range(10)), "cdn", "other"]
        rating = {"user": "ann", "event": "rating", "value": 4.5}
        client.send(rating | {"item": item, "timestamp": 1e9 + n} for n, item in enumerate(items))
        page.route(
            "https://*/a", lambda route: route.fulfill(body=ICON, content_type="image/svg+xml")
        )
        page.goto(f"{address}/#user/ann")
        expect(page.locator(".events .badge")).to_have_text(["rating · 4.5"] * 10)
        expect(page.get_by_text("only the newest 10 events")).to_be_visible()
        page.get_by_role("button", name="Show older ones").click()
        expect(page.get_by_text("That is the whole history")).to_be_visible()
        expect(page.locator(".events li")).to_have_count(12)

        page.get_by_role("link", name="Items").click()
        expect(page.locator(".tiles li")).to_have_count(12)
        expect(page.locator("main img")).to_have_attribute("src", "https://cdn.example/a")
        expect(page.locator("main img")).to_have_js_property("naturalWidth", 9)


def test_ids_and_titles_stay_text(page, address):
    page.goto(f"{address}/#user/nobody")
    page.get_by_label("Find a user").fill("..")
    page.keyboard.press("Enter")
    expect(page.locator(".events a")).to_have_text(["Alder tent", MARKUP])
    page.goto(f"{address}/#user/{quote(ODD_ID, safe='')}")
    expect(page.locator(".events a")).to_have_text([MARKUP])
    expect(page.locator("main :is(img, b)")).to_have_count(0)

    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("dd")).to_have_text([ODD_ID, MARKUP, MARKUP])
    expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
    expect(page.locator("main :is(img, b)")).to_have_count(0)
