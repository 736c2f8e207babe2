"""A backup for each day, of which the newest few are kept."""

from datetime import UTC, datetime
from pathlib import Path

import structlog

from headrace.store.backup import back_up
from headrace.store.store import Store

log = structlog.get_logger()

KEPT = 5


def back_up_today(store: Store, folder: Path) -> None:
    today = folder / f"{datetime.now(UTC):%Y-%m-%d}.backup"
    back_up(store, today)
    log.info("Backed up", file=str(today))
    earlier = sorted(set(folder.glob("????-??-??.backup")) - {today}, reverse=True)
    for old in earlier[KEPT - 1 :]:
        # A loss that nobody has noticed must not cost the last good backups as well.
        if old.stat().st_size > 2 * today.stat().st_size:
            log.warning("The store has shrunk; if that was meant, delete this", file=str(old))
        else:
            old.unlink()
