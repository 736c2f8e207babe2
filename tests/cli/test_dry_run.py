import json

import redis

from events.vendors import GA4


def test_a_dry_run_shows_what_import_then_reports_and_writes_nothing(
    headrace, settings, redis_url, tmp_path
):
    (tmp_path / "ga4.jsonl").write_text("\n".join(map(json.dumps, GA4 * 5)))
    shown = headrace("import", "ga4.jsonl", "--preset", "ga4", "--dry-run", status=3).stdout
    words = " ".join(shown.split())
    assert "2 visitor 007 view 1 2024-01-01 12:00:01 3 ann 007 purchase 3" in words
    assert "line 9 is skipped: click" in words and "line 8 is refused" in words
    assert " 11 ann " not in words and "20 events read, 5 skipped, 5 refused" in words
    again = headrace("worker", "--file", "ga4.jsonl", "--preset", "ga4", "--dry-run", status=3)
    assert again.stdout == shown
    with redis.Redis.from_url(redis_url) as client:
        assert client.keys(f"{settings.key_prefix}*") == []

    done = headrace("import", "ga4.jsonl", "--preset", "ga4", status=3)
    assert "4 events stored, 16 duplicates, 5 skipped, 5 refused" in done.stdout
    assert "ga4.jsonl:1: skipped click, 5 in all" in done.stdout
    assert "ga4.jsonl:4: a view event has no item" in done.stderr
