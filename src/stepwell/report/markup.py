"""HTML and SVG as a tree. No markup is ever pasted together, so a program's text can only be text."""

from __future__ import annotations

from xml.etree.ElementTree import Element, tostring


def tag(name: str, /, *children: Element | str, **attributes: str | float) -> Element:
    """`class_` is the attribute `class`, and `text_anchor` is `text-anchor`."""
    element = Element(name)
    for key, value in attributes.items():
        element.set(key.rstrip("_").replace("_", "-"), value if isinstance(value, str) else f"{value:.5g}")
    for child in children:
        if not isinstance(child, str):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + child
        else:
            element.text = (element.text or "") + child
    return element


def document(root: Element) -> str:
    return "<!DOCTYPE html>\n" + tostring(root, encoding="unicode", method="html")
