"""Inline SVG. Horizontal places are percentages, so plots stretch and their text does not."""

import math
from itertools import pairwise
from xml.etree.ElementTree import Element

from headrace_batch.evaluation.metrics import Interval

_ROW = 17
_CURVE_HEIGHT = 182


def tag(name: str, /, *content: Element | str, **attributes: object) -> Element:
    """HTML or SVG as a tree, so that text is always escaped. `text_anchor` is `text-anchor`."""
    named = {key.strip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    element = Element(name, named)
    for part in content:
        if isinstance(part, Element):
            element.append(part)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + part
        else:
            element.text = (element.text or "") + part
    return element


def ticks(most: float) -> list[float]:
    """Round numbers from 0 to `most` or just past it.

    >>> ticks(0.17)
    [0.0, 0.05, 0.1, 0.15, 0.2]
    """
    most = most or 1
    unit = 10.0 ** math.floor(math.log10(most / 5))
    step = next(unit * size for size in (1, 2, 5, 10, 20) if most / (unit * size) <= 5)
    return [round(step * index, 12) for index in range(math.ceil(most / step) + 1)]


def bars(groups: list[tuple[str, dict[str, Interval]]]) -> Element:
    """Under each label, a bar per contender with its interval, all on one scale."""
    scale = ticks(max(_reach(each) for _, scores in groups for each in scores.values()))

    def x(value: float) -> str:
        return f"{1 + 86 * value / scale[-1]:.2f}%"

    shapes, y = [], 0
    for label, scores in groups:
        shapes.append(tag("text", label, x=x(0), y=y + 16, class_="label"))
        y += 23
        for place, (name, score) in enumerate(scores.items()):
            size = {"x": x(0), "y": y, "width": f"{86 * score.value / scale[-1]:.2f}%"}
            shapes.append(tag("rect", tag("title", name), **size, height=13, class_=f"c{place}"))
            if math.isfinite(score.high):
                ends = {"x1": x(score.low), "x2": x(score.high), "y1": y + 6.5, "y2": y + 6.5}
                shapes.append(tag("line", **ends, class_="whisker"))
            shapes.append(tag("text", f"{score.value:.3f}", x=x(_reach(score)), dx=6, y=y + 11))
            y += _ROW
        y += 6
    grid = [tag("line", x1=x(at), x2=x(at), y1=22, y2=y, class_="grid") for at in scale]
    axis = [tag("text", f"{at:g}", x=x(at), y=y + 15, text_anchor="middle") for at in scale]
    return tag("svg", *grid, *axis, *shapes, width="100%", height=y + 22, role="img")


def curves(lines: list[list[float]]) -> Element:
    """A line per contender, of shares at 1, 2, 3 and so on."""
    scale, count = ticks(max(map(max, lines))), len(lines[0])

    def x(index: int) -> str:
        return f"{13 + 83 * index / max(count - 1, 1):.2f}%"

    def y(share: float) -> float:
        return round(10 + _CURVE_HEIGHT * (1 - share / scale[-1]), 1)

    shapes = []
    for at in scale:
        shapes.append(tag("line", x1="11%", x2="98%", y1=y(at), y2=y(at), class_="grid"))
        shapes.append(tag("text", f"{100 * at:g}%", x="10%", y=y(at) + 4, text_anchor="end"))
    for index in range(count - 1, -1, -math.ceil(count / 10)):
        shapes.append(tag("text", str(index + 1), x=x(index), y=y(0) + 17, text_anchor="middle"))
    for place, line in reversed(list(enumerate(lines))):
        points = [(x(index), y(share)) for index, share in enumerate(line)]
        steps = [tag("line", x1=a, y1=b, x2=c, y2=d) for (a, b), (c, d) in pairwise(points)]
        dots = [tag("circle", cx=a, cy=b, r=2) for a, b in points]
        shapes.append(tag("g", *steps, *dots, class_=f"curve c{place}"))
    return tag("svg", *shapes, width="100%", height=y(0) + 24, role="img")


def _reach(score: Interval) -> float:
    return max(score.high, score.value) if math.isfinite(score.high) else score.value
