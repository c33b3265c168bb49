"""The little of CSS that decides whether text can be seen."""

import functools
import re
from typing import NamedTuple

Colour = tuple[int, int, int]
WHITE, BLACK = (255, 255, 255), (0, 0, 0)
_UNKNOWN = (-999, -999, -999)  # A picture, or a colour by a name that is not known here.

_DECLARATION = re.compile(r"(?<![a-z-])([a-z-]++)\s*+:\s*+([^;!]*+)")
_LENGTH = re.compile(r"(-?\d{0,6}\.?\d{1,6})\s*(px|pt|em|rem|%)?")
_RGB = re.compile(r"rgba?\(\s*(\d{1,3})[\s,]+(\d{1,3})[\s,]+(\d{1,3})")
_HEX = re.compile(r"#?([0-9a-f]{6}|[0-9a-f]{3})\b")
_CLASS_RULE = re.compile(r"[.]([\w-]{1,40}+)\s*+\{([^{}]{0,300}+)\}")
_OFFSETS = frozenset(["left", "top", "text-indent", "margin-left", "margin-top"])
_EXTENTS = frozenset(["height", "max-height", "width", "max-width"])
_PIXELS_IN = {"em": 16, "rem": 16, "%": 0.16}


class Look(NamedTuple):
    """How an element draws text. None means that it inherits."""

    gone: bool = False
    tiny: bool | None = None
    ink: Colour | None = None
    paper: Colour | None = None


PAGE = Look(False, False, BLACK, WHITE)
GONE = Look(gone=True)


@functools.lru_cache(maxsize=1024)
def read_style(style: str) -> Look | None:
    """`style` is in lower case. None if it has no bearing on what can be seen."""
    rules = {name: value.strip() for name, value in _DECLARATION.findall(style)}
    clipped = rules.get("overflow") == "hidden"
    if (
        rules.get("display") == "none"
        or rules.get("visibility") in ("hidden", "collapse")
        or ("opacity" in rules and _pixels(rules["opacity"]) < 0.05)
        or any(_pixels(rules[side]) < -500 for side in _OFFSETS.intersection(rules))
        or (clipped and any(_pixels(rules[side]) <= 1 for side in _EXTENTS.intersection(rules)))
    ):
        return GONE
    if rules.get("color") == "transparent":
        return Look(tiny=True)
    paper = (
        rules.get("background-image") or rules.get("background-color") or rules.get("background")
    )
    look = Look(
        False,
        _pixels(rules["font-size"]) <= 2 if "font-size" in rules else None,
        _colour(rules["color"]) if "color" in rules else None,
        _colour(paper) if paper and paper not in ("transparent", "none") else None,
    )
    return look if look != Look() else None


def _pixels(length: str) -> float:
    found = _LENGTH.match(length)
    return float(found[1]) * _PIXELS_IN.get(found[2], 1) if found else 16.0


def _colour(value: str) -> Colour:
    if rgb := _RGB.match(value):
        return int(rgb[1]), int(rgb[2]), int(rgb[3])
    if found := _HEX.match(value):
        digits = found[1] if len(found[1]) == 6 else "".join(2 * digit for digit in found[1])
        red, green, blue = bytes.fromhex(digits)
        return red, green, blue
    return {"white": WHITE, "black": BLACK}.get(value, _UNKNOWN)


def blends(ink: Colour, paper: Colour) -> bool:
    near = abs(ink[0] - paper[0]) < 16 and abs(ink[1] - paper[1]) < 16
    return near and abs(ink[2] - paper[2]) < 16 and ink != _UNKNOWN


@functools.lru_cache(maxsize=1024)
def inherit(outer: Look, own: Look) -> tuple[Look, bool]:
    """The look inside an element, and whether text can be seen there."""
    ink, paper = own.ink or outer.ink or BLACK, own.paper or outer.paper or WHITE
    look = Look(outer.gone or own.gone, outer.tiny if own.tiny is None else own.tiny, ink, paper)
    return look, not (look.gone or look.tiny or blends(ink, paper))


def hiding_classes(sheet: str) -> set[str]:
    """The classes that a style sheet hides. Rules under @media hide on some screens only."""
    rules = _CLASS_RULE.findall(sheet.partition("@media")[0])
    looks = ((name, read_style(style)) for name, style in rules)
    return {name for name, look in looks if look and (look.gone or look.tiny)}
