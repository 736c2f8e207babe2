"""Every model's NDCG, RMSE and time to fit, by `headrace evaluate --models`.

A log's catalogue, if it has one, is the file of the same name in `items/` beside it.
"""

from bench.harness import commands
from bench.harness.logs import add_log, catalog_of, name_of
from bench.harness.tables import header, row

SCALES = {"ml-latest-small": "0.5-5", "movietweetings": "0-10"}
SAMPLES = 4000


def evaluated(log, models):
    flags = ["--models", models, "--samples", str(SAMPLES)]
    if scale := SCALES.get(name_of(log)):
        flags += ["--rating-scale", scale]
    if catalog := catalog_of(log):
        flags += ["--catalog", catalog]
    return commands.evaluate(log, *flags)


def add_options(parser):
    add_log(parser, "logs", nargs="+")
    parser.add_argument("--models", default="all", help="or some, such as ease,bpr")


def run(given):
    header("log", "model", "NDCG@10", "RMSE", "RMSE as fitted", "fit, s")
    for log in given.logs:
        found = evaluated(log, given.models)
        scored, ratings = found["contenders"] | found["models"], found["ratings"]
        errors = (ratings["rmse"], ratings["rmse_as_fitted"]) if ratings else ({}, {})
        for name in scored | errors[0]:
            scores = scored.get(name, {})
            row(
                name_of(log),
                name,
                f"{scores['ndcg']['value']:.4f}" if scores else "",
                *(f"{each[name]['value']:.4f}" if name in each else "" for each in errors),
                f"{scores['fit_seconds']:.2f}" if scores.get("fit_seconds") else "",
            )
