"""What a tag and its old attributes say before any style does (HTML, section 15.3)."""

import functools

from turbohtml import Document, Element

from filterd.message.html.colours import BLACK, UNKNOWN, Colour, attribute_colour
from filterd.message.html.declarations import MEDIUM, Facts

_BLOCKS = """
    address article aside blockquote body br button center dd details dialog dir div dl dt fieldset
    figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr html img input legend li
    listing main marquee menu nav ol option p pre section select summary text textarea ul xmp
"""
_TABLES = "caption table tbody td tfoot th thead tr"
DISPLAY = dict.fromkeys(_BLOCKS.split(), "block") | dict.fromkeys(_TABLES.split(), "table")
NOT_DRAWN = frozenset(
    {"head", "title", "style", "script", "template", "datalist", "rp", "noembed", "noframes"}
    | {"iframe", "audio", "video", "meter", "progress"}  # What they hold is a fallback.
)

_GONE: Facts = (("display", "none"),)
_NORMAL_SIZE: Facts = (("font-size", (0, MEDIUM)),)
_OWN_COLOURS: Facts = ("color", BLACK), ("background-color", UNKNOWN)
_BY_TAG: dict[str, Facts] = {
    "mark": _OWN_COLOURS,
    "svg": (("text-shadow", True),),  # Its text is not in `color`, and may lie over any shape.
} | dict.fromkeys(["button", "select", "textarea"], _OWN_COLOURS + _NORMAL_SIZE)
_LINK = Colour(0, 0, 238)
_PAINTED = frozenset([*_TABLES.split(), "body", "marquee"]) - {"caption"}


def tag_defaults(quirks: bool) -> dict[str, Facts]:
    return _BY_TAG | {"table": _NORMAL_SIZE} if quirks else _BY_TAG


def attribute_hints(document: Document) -> dict[Element, Facts]:
    hints: dict[Element, Facts] = {}
    link = _LINK
    for element in document.select("body,font,[bgcolor],[background]"):
        tag, attr = element.tag, element.attr
        facts: Facts = ()
        if tag in _PAINTED and attr("background"):
            facts += (("background-image", True),)
        if tag in _PAINTED and (paper := _colour(attr("bgcolor"))):
            facts += (("background-color", paper),)
        if tag in ("font", "body") and (ink := _colour(attr("color" if tag == "font" else "text"))):
            facts += (("color", ink),)
        if tag == "font" and attr("size"):
            facts += _NORMAL_SIZE
        if tag == "body":
            link = _colour(attr("link")) or link
        hints[element] = facts
    hints |= dict.fromkeys(document.select("a[href]"), (("color", link),))
    for element in document.select("[hidden],dialog:not([open]),svg>desc,svg>metadata"):
        hints[element] = hints.get(element, ()) + _GONE
    return hints


def _colour(value: str | None) -> Colour | None:
    return _remembered_colour(value[:128]) if value else None


_remembered_colour = functools.lru_cache(maxsize=256)(attribute_colour)
