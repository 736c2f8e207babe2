"""The worker, the refit and the API on a three-node Redis Cluster."""

import json
from contextlib import closing
from urllib.parse import urlsplit

from structlog.testing import capture_logs

from chaos.mover import Mover
from headrace_batch.refit import refit
from headrace_stream.api import serve_in_background


def test_clicks_become_served_lists_while_slots_move(site, cluster):
    site.configure(redis_url=cluster.url, api_port=0)
    with closing(Mover(cluster)) as mover, mover.in_background(), site.worker():
        site.click(site.crowd(200))
        site.settle()
        with site.store() as store:
            generation = refit(store, site.settings)
        with serve_in_background(site.settings) as url:
            site.click([("ann", "tea-0"), ("ann", "tea-1"), *site.crowd(100, first=150)])
            site.settle()
            status, body = site.get(urlsplit(url).port, "/v1/users/ann/recommendations?k=3")
        site.audit()
    answer = json.loads(body)
    assert (generation.users, generation.events) == (200, 600)
    assert (status, answer["source"], answer["generation"]) == (200, "personal", generation.number)
    items = {entry["item"] for entry in answer["items"]}
    assert len(items) == 3 and not items & {"tea-0", "tea-1"}
    assert mover.keys_moved


def test_one_node_back_with_older_data_is_refilled(site, cluster):
    site.configure(redis_url=cluster.url)
    with closing(Mover(cluster)) as mover:
        _, keeper = mover.owner("{meta}")
        node = next(n for n in (mover.owner(f"{{{b}}}")[1] for b in range(64)) if n is not keeper)
    with capture_logs() as logs, site.worker() as worker:
        site.click(site.crowd(100))
        site.settle()
        node.call("SAVE")
        site.click(site.crowd(100, first=50))
        site.settle()
        node.kill()
        node.start()
        cluster.wait()
        site.until(lambda: worker.metrics.counters.stored > 600)
        site.until(lambda: len(site.exported()) == 600 and not site.users_with_old_lists())
    site.audit()
    assert worker.metrics.counters.stored < 900  # The other nodes had lost nothing.
    assert any("Redis has older data" in line["event"] for line in logs)
