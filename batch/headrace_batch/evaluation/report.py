"""The evaluation as one HTML page, with no script and nothing to fetch."""

import json
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from headrace.reports.table import Estimate, Table
from headrace_batch.evaluation import wording
from headrace_batch.evaluation.evaluate import LEARNED_SHARE, RECALL_DEPTH
from headrace_batch.evaluation.plots import bars, curves, tag
from headrace_batch.evaluation.results import HEADRACE, Evaluation, Segment

_MEANINGS = {
    "Method": f"The first {LEARNED_SHARE:.0%} of the log is learned. In the rest, sampled events "
    "are predicted from strictly earlier times and then learned, with refits on the way.",
    "NDCG": "1 if the next item was listed first, 0.63 if second, 0.5 if third and so on; 0 if "
    "it was not listed.",
    "Recall": f"The share of the user's next {RECALL_DEPTH} items that the list held.",
    "MRR": "1 / the next item's place in the list; 0 if it was not listed.",
    "Hit rate": "How often the list held the next item.",
    "Coverage": "The share of the log's items that were in any list.",
    "Novelty": "How rare the listed items are in the log. One more bit is half as common.",
    "Cold start": "How often the list was not personal, for want of a usable history.",
    "Other placements": "next-purchase predicts a cart or a purchase, repeats included, or any "
    "event if nothing is sold. bought-together predicts an order's item from up to three others.",
    "To Headrace": "A model's NDCG over Headrace's, less 1.",
    "Fit": "The seconds that the last refit took.",
    "RMSE": "The typical error of a predicted rating, given the user's ratings up to that moment. "
    '"As fitted" knows only the ratings that the last refit had.',
    "Intervals": "Brackets and whiskers are 95% intervals, from resampling whole users.",
}
_BASELINES = {
    "trending": "What is popular now, the same for everyone: each item's events, with the recent "
    "ones counting most.",
    "co-visitation": '"People who viewed this also viewed": what others met close to the '
    "user's last ten items, filled up with trending.",
    "fold-in": "Classic collaborative filtering (ALS): what people of like taste chose. It knows "
    "the user's latest events, but only the items of the last refit.",
    "own items": "What the user has already looked at or bought, the recent first, filled up with "
    "what sells.",
    "shared orders": "What was most often in the same orders as the cart's items, filled up with "
    "what sells.",
}


def html_report(found: Evaluation, source: str) -> str:
    style = files(__package__).joinpath("report.css").read_text("utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"Headrace on {source}"),
        tag("style", style),
    )
    body = tag(
        "body",
        tag("p", f"Evaluation of {source}"),
        tag("h1", wording.verdict(found)),
        tag("p", f"NDCG@{found.k} of for-you {wording.change(found.lift)}", class_="lift"),
        tag("p", wording.for_whom(found), class_="lift"),
        tag("p", wording.scope(found)),
        *_overview(found),
        *map(_section, wording.other_tables(found)),
        tag("h2", "What the baselines are"),
        _definitions(_baselines(found)),
        *_splits(found),
        tag("h2", "What the figures mean"),
        _definitions(_MEANINGS),
        tag("h2", "Settings"),
        _definitions(_settings(found)),
        tag("p", "Baselines' settings were chosen on the predicted events, which favours them."),
    )
    return "<!doctype html>\n" + tostring(
        tag("html", head, body, lang="en"), "unicode", method="html"
    )


def _overview(found: Evaluation) -> list[Element]:
    scores = found.contenders
    accuracy = [
        (f"NDCG@{found.k}", {name: each.ndcg for name, each in scores.items()}),
        ("Recall", {name: each.recall for name, each in scores.items()}),
    ]
    hits = curves([each.hit_rates for each in scores.values()])
    cards = _card("Accuracy", bars(accuracy)), _card("Hit rate by length of list", hits)
    return [_legend(found), tag("div", *cards, class_="cards"), _table(wording.score_table(found))]


def _splits(found: Evaluation) -> list[Element]:
    def plot(segments: list[Segment]) -> Element:
        return bars([(f"{each.label} (n = {each.cases:,})", each.ndcg) for each in segments])

    splits = found.splits.items()
    cards = [_card(wording.SPLIT_TITLES[name], plot(segments)) for name, segments in splits]
    details = map(_table, wording.split_tables(found))
    return [
        tag("h2", f"NDCG@{found.k} by kind of event"),
        _legend(found),
        tag("div", *cards, class_="cards"),
        tag("details", tag("summary", "The same as tables"), *details),
    ]


def _baselines(found: Evaluation) -> dict[str, str]:
    used = [*found.contenders, *(each.baseline for each in found.placements.values())]
    return {name: _BASELINES[name] for name in used if name != HEADRACE}


def _settings(found: Evaluation) -> dict[str, str]:
    chosen = {
        name: scores.settings for name, scores in (found.contenders | found.models).items()
    } | {f"{at.baseline} for {name}": at.baseline_settings for name, at in found.placements.items()}
    if not found.first_case:  # Seconds mean nothing in a log with no times.
        chosen = {
            name: kept
            for name, each in chosen.items()
            if (kept := {key: each[key] for key in each if not key.endswith("_seconds")})
        }
    return {
        name: ", ".join(f"{key} = {json.dumps(each[key], ensure_ascii=False)}" for key in each)
        for name, each in (chosen | {HEADRACE: found.settings}).items()
    }


def _legend(found: Evaluation) -> Element:
    keys = [tag("span", name, class_=f"c{place}") for place, name in enumerate(found.contenders)]
    return tag("div", *keys, class_="legend")


def _card(title: str, plot: Element) -> Element:
    plot.set("aria-label", title)
    return tag("figure", tag("h3", title), plot)


def _section(table: Table) -> Element:
    notes = [tag("p", note) for note in table.notes]
    return tag("section", tag("h2", table.title), _table(table), *notes)


def _table(table: Table) -> Element:
    def cell(content: str | Estimate) -> Element:
        if isinstance(content, Estimate):
            return tag("td", content.value, tag("small", f" ({content.interval})"))
        return tag("td", content)

    header = tag("tr", *(tag("th", text) for text in table.header))
    rows = [tag("tr", tag("th", str(label)), *map(cell, cells)) for label, *cells in table.rows]
    return tag("div", tag("table", header, *rows), class_="scroll")


def _definitions(terms: dict[str, str]) -> Element:
    pairs = [(tag("dt", term), tag("dd", text)) for term, text in terms.items()]
    return tag("dl", *(part for pair in pairs for part in pair))
