"""The results as one picture: ratios to the peers above, distances from fixed targets below."""

from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.speed.results import figure

MET, MISSED = "#2a7ab0", "#d1722b"


def draw(results, title, path):
    results = [result for result in results if result.target]
    panels = {
        "Times as fast as the peer": [result for result in results if result.peer],
        "Times as good as the target": [result for result in results if not result.peer],
    }
    panels = {name: own for name, own in panels.items() if own}
    page = Figure((9, 0.6 + 0.9 * len(panels) + 0.3 * len(results)), layout="constrained")
    page.suptitle(title, fontsize=10, parse_math=False)
    page.supxlabel("bar: median; line: range; diamond: target; orange: missed", fontsize=9)
    if not panels:
        return
    heights = [len(own) + 0.5 for own in panels.values()]
    grid = page.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (name, own) in zip(grid.flat, panels.items(), strict=True):
        axes.set_title(name, loc="left", fontweight="bold", fontsize=11)
        for row, result in enumerate(own):
            _bar(axes, row, result)
        axes.set_yticks(range(len(own)), [result.label.replace("`", "") for result in own])
        axes.set_ylim(len(own) - 0.4, -0.6)
        axes.set_xlim(0, axes.get_xlim()[1] * 1.4)
        axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.hashsalt": "headrace"}):
        page.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _bar(axes, row, result):
    values, target = (result.ratios, result.target) if result.peer else (result.margins, 1)
    axes.barh(row, median(values), 0.65, color=MET if median(result.margins) >= 1 else MISSED)
    axes.plot([min(values), max(values)], [row, row], color="black", linewidth=1)
    axes.plot(target, row, "D", color="white", markeredgecolor="black", markersize=5)
    text = f"{figure(median(result.ours))} {result.unit}"
    text = f"{median(values):.1f}x ({text})" if result.peer else text
    place = max(*values, target), row
    axes.annotate(text, place, (7, 0), textcoords="offset points", va="center", fontsize=9)
