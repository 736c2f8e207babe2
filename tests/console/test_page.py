"""What every view of the console shares, in Chromium, against the real API."""

import signal
import time

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from pydantic import SecretStr

from headrace.reports.status import status
from headrace.settings import Settings
from headrace_cli.servers import LocalRedis
from headrace_stream.api import serve_in_background

from .conftest import PHONE, loaded


@pytest.mark.slow
@pytest.mark.parametrize("on_phone", [False, True], ids=["light desktop", "dark phone"])
def test_every_view_has_a_title_fits_the_screen_and_passes_axe(page, address, on_phone):
    if on_phone:
        page.set_viewport_size(PHONE)
        page.emulate_media(color_scheme="dark")
    axe, faults = Axe(), []

    def check():
        loaded(page)
        found = axe.run(page, options={"resultTypes": ["violations"]}).response["violations"]
        faults.extend((page.url, each["id"], each["nodes"][0]["html"]) for each in found)
        if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
            faults.append((page.url, "it is wider than the screen"))

    page.goto(address)
    loaded(page)
    for link in page.get_by_role("navigation").get_by_role("link").all():
        link.press("Enter")
        expect(page).to_have_title(f"{link.inner_text()} · Headrace")
        check()
        expect(page.locator("#trouble")).to_be_empty()
    for view in "item/sku-0", "user/shopper-0":
        page.goto(f"{address}/#{view}")
        expect(page.locator(".list").last.locator("li")).to_have_count(10)
        page.get_by_role("combobox").fill("s")
        expect(page.get_by_role("option")).to_have_count(8)
        check()
    assert faults == []


def refreshed(page, seconds=11):
    """A refresh removes what the view did not draw, which shows that it has happened."""
    page.evaluate("document.querySelector('#result').append(document.createElement('hr'))")
    page.clock.fast_forward(1000 * seconds)
    expect(page.locator("#result > hr")).to_have_count(0)


def test_a_refresh_holds_the_list_in_use_and_catches_up_afterwards(page, own_site):
    address, client = own_site
    users, first = ["user-0"], page.locator(".tiles a").first
    client.send([{"user": users[0], "item": "tea"}])
    page.clock.install()
    page.goto(f"{address}/#user")
    box, pause = page.get_by_role("combobox"), page.locator("#pause")
    box.fill("half typ")
    for use, leave in [
        (first.focus, first.blur),
        (first.hover, lambda: page.mouse.move(0, 0)),
        (first.select_text, lambda: page.evaluate("getSelection().empty()")),
        (pause.click, pause.click),
    ]:
        use()
        users.append(f"user-{len(users)}")
        client.send([{"user": users[-1], "item": "tea", "timestamp": time.time() + len(users)}])
        refreshed(page)
        assert first.inner_text() == users[-2]
        leave()
        first.blur()
        refreshed(page)
        expect(first).to_have_text(users[-1])
    expect(box).to_have_value("half typ")


def test_neither_pause_nor_a_selection_holds_back_an_alarm(page, own_site):
    address, client = own_site
    client.send({"user": "ann", "item": f"tea-{n}"} for n in range(3))
    page.clock.install()
    page.goto(f"{address}/#user")
    page.get_by_role("button", name="Pause").click()
    page.get_by_role("link", name="Overview").click()
    heading = page.get_by_role("group", name="Redis").get_by_role("heading")
    heading.dblclick(position={"x": 5, "y": 5})
    refreshed(page)
    assert page.evaluate("String(getSelection())") == "Redis"

    def in_trouble(route):
        answer = route.fetch().json()
        findings = [each | {"state": "trouble"} for each in answer["findings"]]
        route.fulfill(json=answer | {"summary": "In trouble: Redis.", "findings": findings})

    page.locator("#result").select_text()
    page.route("**/v1/overview", in_trouble)
    refreshed(page)
    expect(page.locator(".summary").first).to_contain_text("In trouble")
    expect(page.get_by_role("group", name="Redis")).to_contain_text("trouble")


def test_a_hung_server_times_out_and_no_history_stands_under_another_id(page, address):
    page.clock.install()
    page.goto(f"{address}/#user/shopper-0")
    expect(page.locator(".events li").first).to_be_visible()
    page.route("**/history?*", lambda route: None)
    with page.expect_request("**/history?*"):
        page.evaluate("location.hash = 'user/shopper-1'")
    assert page.locator(".events li").count() == 0
    page.clock.fast_forward(13_000)
    expect(page.get_by_role("alert")).to_contain_text("did not answer in 12 seconds")


def test_an_open_page_names_redis_while_it_hangs_and_recovers_by_itself(page):
    page.clock.install()
    with LocalRedis() as server:
        settings = Settings(redis_url=server.url, api_port=0, remake_share=0)
        with serve_in_background(settings, status=status) as address:
            page.goto(f"{address}/#user")
            loaded(page)
            server.send_signal(signal.SIGSTOP)
            try:
                while page.request.get(f"{address}/readyz").json()["status"] == "ok":
                    page.wait_for_timeout(50)
                page.clock.fast_forward(11_000)
                expect(page.get_by_role("alert")).to_contain_text("Redis is not answering")
                expect(page.get_by_role("alert")).to_contain_text("out of date")
                expect(page.locator("#result")).to_have_css("filter", "grayscale(1)")
            finally:
                server.send_signal(signal.SIGCONT)
            while not page.request.get(f"{address}/v1/users").ok:
                page.wait_for_timeout(50)
            page.clock.fast_forward(11_000)
            expect(page.get_by_role("alert")).to_have_count(0)


def test_a_slow_answer_never_replaces_a_newer_one_and_a_failure_can_be_retried(page, address):
    held = []
    page.route("**/history?id=shopper-0&*", lambda route: held.append(route))
    with page.expect_request("**/history?id=shopper-0&*"):
        page.goto(f"{address}/#user/shopper-0")
    page.route("**/history?id=nobody&*", lambda route: route.abort(), times=1)
    page.get_by_label("Find a user").fill("nobody")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".empty")).to_be_visible()
    held[0].continue_()
    page.wait_for_timeout(400)
    assert page.locator(".empty").is_visible()


@pytest.mark.slow
def test_a_refused_key_is_said_to_be_so_and_the_working_one_is_kept(page, shop):
    read, write = "r" * 16, "w" * 16
    keys = {"api_read_key": SecretStr(read), "api_write_key": SecretStr(write)}
    dialog = page.get_by_role("dialog")

    def give(key, after):
        expect(dialog).to_contain_text(after)
        page.get_by_label("API key", exact=True).fill(key)
        with page.expect_response("**/v1/**"):
            page.keyboard.press("Enter")

    with serve_in_background(shop.model_copy(update=keys), status=status) as address:
        page.goto(f"{address}/#trial")
        give("wrong", after="This view needs the read key")
        give(read, after="That key was not accepted")
        expect(page.locator(".list li")).to_have_count(10)
        page.evaluate("location.hash = 'user/shopper-0'")
        give("wrong", after="This view needs the write key")
        expect(dialog).to_contain_text("That key was not accepted")
        assert Axe().run(page).response["violations"] == []
        page.get_by_role("button", name="Cancel").click()
        expect(page.get_by_role("alert")).to_contain_text("This view needs the write key")
        page.get_by_role("link", name="Items").click()
        expect(page.locator(".tiles li")).to_have_count(24)
        page.go_back()
        give(write, after="Enter a key")
        expect(page.locator(".events li").first).to_be_visible()
        assert page.evaluate("localStorage.length + sessionStorage.length") == 0
