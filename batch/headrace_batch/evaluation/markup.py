"""HTML and SVG as trees, so that text is always escaped."""

from xml.etree.ElementTree import Element


def tag(name: str, /, *content: Element | str, **attributes: object) -> Element:
    """In attribute names, `class_` is `class` and `text_anchor` is `text-anchor`."""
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
