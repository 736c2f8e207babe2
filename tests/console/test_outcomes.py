"""What lists earned, in Chromium."""

import re
import time

import pytest
from playwright.sync_api import expect

from headrace.reports.status import status
from headrace_stream.api import serve_in_background

from .conftest import PHONE


@pytest.fixture
def site(settings):
    own = settings.model_copy(update={"api_port": 0, "api_timeout_seconds": 30})
    with serve_in_background(own, status=status) as address:
        yield address


def test_an_experiment_is_started_judged_only_on_enough_data_and_ended(page, site):
    def call(method, path, body=None):
        answer = page.request.fetch(f"{site}/v1/{path}", method=method, data=body)
        assert answer.ok, answer.text()
        return answer.json()

    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.05)

    def buy(some):
        """Each clicks once. The control group spends 10, and the others 30."""
        events = []
        for user in some:
            event = {"user": user, "item": lists[user]["items"][0]["item"]}
            event["list"] = lists[user]["list"]
            price = 30 if lists[user]["variant"] == "trending" else 10
            events += [event, event | {"event": "purchase", "price": price}]
        call("POST", "events", events)
        page.reload()
        return sum(event.get("price", 0) for event in events)

    call("POST", "events", [{"user": f"early-{n}", "item": f"item-{n % 7}"} for n in range(40)])
    until(lambda: call("GET", "trending?track=false")["items"])
    call("PUT", "placements/home", {"per_category": 3})
    page.set_viewport_size(PHONE)
    page.goto(f"{site}/#outcomes")
    expect(page.locator(".empty")).to_contain_text("No list has been served")
    page.get_by_label("Try instead").select_option("trending")
    page.get_by_label("For this % of users").press("Enter")
    live = page.locator("table", has_text="Rules that are live").locator("tbody tr")
    expect(live).to_have_text(
        ["home50%Kind of list: for-youMost of one category: 3", "trending50%Kind of list: trending"]
    )

    users = [f"user-{number}" for number in range(400)]
    answers = call("POST", "batch", {"users": users, "placement": "home"})["lists"]
    lists = dict(zip(users, answers, strict=True))
    until(lambda: call("GET", "outcomes")["sources"])
    page.reload()
    expect(page.locator(".notice")).to_contain_text("No event has ever carried a list's id")

    revenue = buy(users[:10])
    verdict = page.locator(".verdict")
    expect(verdict).to_contain_text("could still be chance")
    expect(verdict.get_by_role("heading")).to_have_text("Too early to tell")
    expect(verdict).to_contain_text(re.compile(r"trending .* compared with home .*\d{4}-\d\d-\d\d"))
    expect(page.locator(".verdict strong, .notice")).to_have_count(0)

    revenue += buy(users[10:])
    expect(verdict.get_by_role("heading")).to_have_text("Better")
    lift = call("GET", "outcomes")["experiments"][0]["groups"][1]["revenue"]["lift"]["estimate"]
    assert 1 < lift < 3.6
    said = rf"trending earns {lift:.0%} more per user than home, about [\d,]+ over this one day\."
    expect(verdict.locator("strong")).to_have_text(re.compile(said))
    expect(page.get_by_role("img", name=f"revenue of home: {revenue:,.2f} in all")).to_be_visible()
    figures = ["home", "400", "400", "1.00", "400", f"{revenue:,.2f}"]
    expect(page.locator("tbody tr").first.locator("td")).to_have_text(figures)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    page.on("dialog", lambda dialog: dialog.accept())
    expect(page.get_by_role("button", name="Keep the original")).to_be_visible()
    page.get_by_role("button", name="Keep trending").press("Enter")
    expect(page.get_by_text("Ended: experiment on home")).to_contain_text("kept trending")
    saved = call("GET", "placements/home")
    assert (saved["variants"], saved["base"]) == ([], "trending")
