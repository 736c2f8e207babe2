"""A worker beside a Redis that is flushed, or is taken by a later Headrace."""

from headrace_batch.refit import refit
from headrace_cli.servers import LocalRedis


def test_worker_ranks_with_its_generation_while_it_fills_a_flushed_redis_again(site):
    with LocalRedis() as redis:
        site.configure(redis_url=redis.url)
        with site.worker() as worker, site.store() as store:
            site.click(site.crowd(50))
            site.settle()
            refit(store, site.settings)
            site.until(lambda: site.scrape(worker)["headrace_generation"] == 1)
            store.server.call(("FLUSHALL",))
            site.until(lambda: site.users_with_old_lists() == [] and site.exported())
            site.audit()
            assert site.list_of("visitor-0")["generation"] == 1
            assert site.scrape(worker)["headrace_store_lost"] == 1
            refit(store, site.settings)
            site.until(lambda: site.scrape(worker)["headrace_store_lost"] == 0)


def test_worker_exits_once_the_format_is_newer(site):
    worker = site.spawn("-m", "headrace_cli")
    site.click(site.crowd(5))
    site.settle()
    with site.store() as store:
        store.server.call(("SET", store.server.keys.format, '{"version":2,"buckets":1}'))
    assert worker.wait(60) == 1
    log = worker.log.read_text()
    assert "use the Headrace that wrote it" in log and "Traceback" not in log
