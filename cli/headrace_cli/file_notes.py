"""What the commands say about a file that they have read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from shlex import quote

from headrace.events.batch import RejectedRow
from headrace.events.formats.files import EventFile
from headrace.reports.generations import rating_rule
from headrace.reports.words import counted
from headrace.settings.model import ModelSettings
from headrace_batch.importing import ImportReport, RatingCounts
from headrace_cli.terminal import say, warn

REFUSALS_SHOWN = 5
TYPES_SHOWN = 10


def tell_of_import(path: Path, report: ImportReport, settings: ModelSettings) -> None:
    _tell_of_columns(path, report.file)
    tell_of_ratings(path, report.ratings, settings)
    tell_of_other_rows(path, report.file)
    warn_of_unknown_types(report.unknown_types)


def _tell_of_columns(path: Path, file: EventFile) -> None:
    read = [f"{field} from {', '.join(names)}" for field, names in file.columns.items()]
    if "user" in file.columns:
        kind = file.settings.default_event or ("purchase" if "order" in file.columns else "click")
        lacks = {"timestamp": "no times, so rows are dated now"}
        lacks["event"] = f"no types, so each row is a {kind}"
        read += [lack for field, lack in lacks.items() if field not in file.columns]
    if read:
        say(f"{path}: {'; '.join(read)}")
    for warning in file.warnings():
        warn(f"{path} {warning}")
    for user, count in file.outsized.items():
        warn(
            f"{path}: the user {user!r} has {counted(count, 'event')}, an outsized share. If that "
            f"is not one person, remove them with: headrace purge --user={quote(user)}"
        )


def tell_of_ratings(path: Path, counts: RatingCounts, settings: ModelSettings) -> None:
    if (ratings := counts.ratings).size:
        rule = rating_rule(settings.rating_scale)
        say(f"{path}: {counted(ratings.size, 'rating')}, {ratings}; {rule}")
    warn_of_values(path, counts, settings)


def warn_of_values(path: Path, counts: RatingCounts, settings: ModelSettings) -> None:
    if (unused := counts.unused).size and settings.rating_scale:
        warn(f"{path}: rating_scale leaves out {counted(unused.size, 'value')}, {unused}.")
    elif unused.size:
        warn(
            f"{path}: the values of {counted(unused.size, 'click')}, {unused}, are not taken for "
            "ratings. If these are stars, set rating_scale, as in --rating-scale 1-5."
        )


def warn_of_refusals(path: Path, refused: int, refusals: Sequence[RejectedRow]) -> None:
    for refusal in refusals[:REFUSALS_SHOWN]:
        warn(f"{path}:{refusal.position}: {refusal.reason}")
    if refused > REFUSALS_SHOWN:
        warn(f"{path}: and {refused - REFUSALS_SHOWN:,} more rows refused")


def skipped(count: int) -> str:
    return f"{count:,} skipped, " if count else ""


def tell_of_other_rows(path: Path, file: EventFile) -> None:
    """Those that were skipped or refused."""
    skips = file.skips
    for kind, count in skips.by_type.most_common(TYPES_SHOWN):
        say(f"{path}:{skips.first_line[kind]}: skipped {kind}, {count:,} in all")
    if len(skips.by_type) > TYPES_SHOWN:
        say(f"{path}: and {len(skips.by_type) - TYPES_SHOWN:,} more types skipped")
    warn_of_refusals(path, file.refused, file.refusals)


def warn_of_unknown_types(counts: Mapping[str, int]) -> None:
    if counts:
        found = ", ".join(f"{name} ({n:,})" for name, n in Counter(counts).most_common(TYPES_SHOWN))
        more = f" and {len(counts) - TYPES_SHOWN:,} more" if len(counts) > TYPES_SHOWN else ""
        warn(f"Unknown event types, stored at weight 0: {found}{more}. Name them in `weights`.")
