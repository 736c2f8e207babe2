from headrace_cli.servers import LocalRedis
from headrace_stream.monitoring.monitor import Monitor
from headrace_stream.monitoring.multiprocess import Reporter, Reports
from headrace_stream.monitoring.series import Reading


def counted(monitor, name):
    return {labels: value for own, labels, value in monitor.readings() if own == name and value}


def test_served_lists_are_counted_by_cause_and_requests_by_route_pattern(start, settings):
    monitor = Monitor(settings)
    with LocalRedis() as redis:
        shop = start(monitor, redis_url=redis.url).fill()
        shop.ok("POST", "/v1/events", {"user": "grump", "item": "tea-1", "event": "dislike"})
        for user in "visitor-1", "visitor-2", "nobody", "no-one", "grump":
            shop.get(f"/v1/users/{user}/recommendations")
        shop.items("/v1/recommendations", {"items": ["unheard-of"]})
        # None of these is meant to be a user's own choice from the catalogue.
        for path in "trending", "items/tea-1/similar", "users/nobody/recommendations?track=false":
            shop.get(f"/v1/{path}")
        shop.items("/v1/rank", {"items": ["tea-1"], "user": "nobody"})
        assert shop.call("GET", "/v1/secret-id")[0] == 404
        shop.until(lambda: ("served",) in counted(monitor, "coverage_window_lists"))
    assert shop.get("/v1/users/visitor-1/recommendations")["degraded"]

    assert counted(monitor, "fallback_lists_total") == {
        ("published", "no_liked_item"): 1,
        ("served", "no_history"): 2,
        ("served", "no_liked_item"): 1,
        ("served", "unknown_items"): 1,
        ("served", "degraded"): 1,
    }
    assert counted(monitor, "lists_total")["served", "personal"] == 2
    requests = counted(monitor, "api_requests_total")
    assert requests["GET /v1/users/{user}/recommendations", "200"] == 7
    assert requests["other", "404"] == 1


def test_counters_of_the_processes_add_up_and_outlive_them(monkeypatch):
    reports = Reports()
    with reports.collecting() as first:
        second = Reporter(first.outlet)
        for process, reporter, count in (1, first, 2), (1, first, 5), (2, second, 1):
            monkeypatch.setattr("os.getpid", lambda process=process: process)
            reporter.report([Reading("outages_total", (), count), Reading("generation", (), count)])
        monkeypatch.undo()
    assert sorted(reports.readings()) == [("generation", (), 5), ("outages_total", (), 6)]
    monkeypatch.setattr("headrace_stream.monitoring.multiprocess._SILENT_SECONDS", -1)
    assert reports.readings() == [("outages_total", (), 6)]
