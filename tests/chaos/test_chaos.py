import pkgutil

import pytest

from chaos.launch import REFIT_STEPS, WORKER_STEPS
from chaos.run import Run
from chaos.waiting import until

SHORT_SCHEDULE = [
    "Redis lost altogether",
    "reply lost to append",
    "worker killed before publish",
    "Redis restored before watermark",
    "partition added",
    "Redis out of memory",
    "failover to a replica that is behind",
    "worker frozen before publish",
]


def test_every_trap_names_a_function_of_the_product():
    for target in [*WORKER_STEPS.values(), *REFIT_STEPS.values()]:
        assert callable(pkgutil.resolve_name(target)), target


def test_short_schedule_loses_and_doubles_nothing(kafka, tmp_path):
    with Run(kafka, tmp_path, rate=1000) as run:
        for name in SHORT_SCHEDULE:
            assert run.strike(name), name
        report = run.finish()
    assert report.feed_writes > len(SHORT_SCHEDULE)
    assert not any(report.harm.values()), report.harm


def test_audit_fails_if_workers_ignore_the_journal(kafka, tmp_path):
    with Run(
        kafka, tmp_path, rate=1000, flaws=["ignore-journal"], hosts=[None], refits=False
    ) as run:
        until(lambda: run.clerk.forgotten, "an erasure")
        until(lambda: run.feed.writes > 10, "the feed")
        run.clerk.finish()
        run.shopper.finish()
        run.feed.finish()
        assert run.strike("Redis lost altogether")
        harm = run.finish().harm
    assert harm["events invented"] and harm["aliases wrong"] and harm["catalogue items wrong"], harm
    assert harm["feed's items wrong"], harm


@pytest.mark.parametrize("flaws", [["commit-early"], ["commit-early", "trust-commits"]])
@pytest.mark.slow
def test_audit_fails_if_early_commits_are_trusted_over_the_watermarks(kafka, tmp_path, flaws):
    """An early commit alone loses nothing: reading starts from the watermarks if they are lower."""
    with Run(kafka, tmp_path, rate=1000, flaws=flaws, hosts=[None], refits=False) as run:
        run.dismiss_clerk()  # To lose a batch of users who are later erased would do no harm.
        assert run.strike("worker killed before append")
        harm = run.finish().harm
    assert (harm["events lost"] > 0) == any(harm.values()) == ("trust-commits" in flaws), harm
