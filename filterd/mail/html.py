"""What a reader sees of an HTML part: its visible text and its links.

One pass over the tags, with no tree built, so time grows with the input and nesting costs nothing.
"""

import functools
import re
from html import unescape
from typing import NamedTuple

MAX_TAGS = 6000
_MAX_ATTRIBUTES = 1000  # Characters of a tag that are read.
_MAX_TEXT = 60_000

# Each branch ends at the end of the input if nothing closes it, as in a browser; none backtracks.
_MARKUP = re.compile(
    r"""<(
        !--(?:-?>|[^-]*+(?:-(?!-!?>)[^-]*+)*+(?:--!?>)?)
      | (?i:(?:style|script|title)\b[^<]*+(?:<(?!/(?:style|script|title))[^<]*+)*+)
      | /?[a-zA-Z][^>=]*+(?:=\s*+(?:"[^"]*+"|'[^']*+')?[^>=]*+)*+>?
      | [!?/][^>]*+>?
    )""",
    re.X,
)
_NAME = re.compile(r"(/?)([a-z][a-z0-9:]{0,15})")
_ATTRIBUTE = re.compile(
    r"""[\s"'/](style|href|src|color|bgcolor|background|class|hidden|size)\b"""
    r"""(?:\s*+=\s*+(?:"([^"]*+)|'([^']*+)|([^\s>]*+)))?"""
)
_DECLARATION = re.compile(r"([a-z-]++)\s*+:\s*+([^;!]*+)")
_LENGTH = re.compile(r"(-?[\d]{0,6}\.?\d{1,6})\s*(px|pt|em|rem|%)?")
_RGB = re.compile(r"rgba?\(\s*(\d{1,3})[\s,]+(\d{1,3})[\s,]+(\d{1,3})(?:[\s,/]+([\d.]+))?")
_HEX = re.compile(r"#?([0-9a-f]{6}|[0-9a-f]{3})\b")
_CLASS_RULE = re.compile(r"[.]([\w-]{1,40}+)\s*+\{([^{}]{0,300}+)\}")
_LONG_NUMBER = re.compile(r"&#0*+(\d{0,8})\d*+(?<=\d{9})")

_VOID = frozenset(
    [
        "area",
        "base",
        "br",
        "col",
        "embed",
        "hr",
        "img",
        "input",
        "link",
        "meta",
        "param",
        "source",
        "wbr",
    ]
)
_BLOCKS = frozenset(
    [
        "address",
        "article",
        "aside",
        "blockquote",
        "body",
        "br",
        "button",
        "caption",
        "center",
        "dd",
        "div",
        "dl",
        "dt",
        "fieldset",
        "footer",
        "form",
        "h1",
        "h2",
        "h3",
        "h4",
        "h5",
        "h6",
        "header",
        "hr",
        "img",
        "input",
        "li",
        "main",
        "nav",
        "ol",
        "option",
        "p",
        "pre",
        "section",
        "select",
        "table",
        "tbody",
        "td",
        "textarea",
        "th",
        "thead",
        "tr",
        "ul",
    ]
)
_CLOSED_BY_NEXT = frozenset(["p", "li", "td", "tr", "a", "option"])

Colour = tuple[int, int, int]
_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)
_UNKNOWN = (-999, -999, -999)


class Page(NamedTuple):
    text: str
    links: list[tuple[str, str]]  # Target, and the text that stands for it.
    images: list[str]
    tags: list[str]
    hides_text: bool


class _Look(NamedTuple):
    """How text is drawn. In a tag's own look, None means inherited."""

    gone: bool = False
    tiny: bool | None = None
    ink: Colour | None = None
    paper: Colour | None = None


class _Tag(NamedTuple):
    name: str
    closing: bool
    look: _Look | None = None
    target: str = ""
    classes: str = ""


def read_html(source: str, max_tags: int = MAX_TAGS) -> Page:
    pieces = _MARKUP.split(_shortened(source, max_tags))
    text = [pieces[0]]
    links: list[tuple[str, str]] = []
    images: list[str] = []
    open_count: dict[str, int] = {}
    stack: list[tuple[str, _Look, bool]] = []
    hiding_classes: set[str] = set()
    look, visible, hides_text = _Look(False, False, _BLACK, _WHITE), True, False
    link, link_start = "", 0
    for markup, after in zip(pieces[1::2], pieces[2::2], strict=True):
        name, closing, own, target, classes = _read_tag(markup[:_MAX_ATTRIBUTES])
        if name == "a" and link:
            links.append((link, "".join(text[link_start : link_start + 8])[:200]))
            link = ""
        if open_count.get(name) and (closing or (name in _CLOSED_BY_NEXT and stack[-1][0] == name)):
            closed = ""
            while closed != name:
                closed, look, visible = stack.pop()
                open_count[closed] -= 1
        if name in _BLOCKS and not (look.gone or (own and own.gone)):
            text.append("\n")
        if closing or not name:
            pass
        elif name in _VOID:
            open_count[name] = 0
            if target and name == "img":
                images.append(target)
        else:
            stack.append((name, look, visible))
            open_count[name] = open_count.get(name, 0) + 1
            if hiding_classes and not hiding_classes.isdisjoint(classes.split()):
                own = _Look(gone=True)
            if own:
                look, visible = _inherit(look, own)
            if name == "a":
                link, link_start = target, len(text)
            elif name == "style" and len(hiding_classes) < 100:
                hiding_classes |= _hiding_classes(markup[:2000].lower())
        if visible:
            text.append(after)
        elif after and not after.isspace():
            hides_text = True
        elif after:
            text.append(" ")
    if link:
        links.append((link, ""))
    return Page(_plain("".join(text)), links, images, list(open_count), hides_text)


def _shortened(source: str, max_tags: int) -> str:
    """Its start and end, if it holds more markup than there is time for."""
    while len(source) > max_tags:
        work = source.count("<") + (source.count("=") + source.count("-")) // 8
        if work <= max_tags:
            break
        keep = int(len(source) * min(max_tags / work, 0.7)) // 2
        source = source[:keep] + source[len(source) - keep :]
    return source


def _plain(text: str) -> str:
    if len(text) > _MAX_TEXT:
        text = text[: _MAX_TEXT // 2] + text[-_MAX_TEXT // 2 :]
    if "&" not in text:
        return text
    text = text.replace("&nbsp;", " ")
    # Python refuses to read a number of thousands of digits.
    return unescape(_LONG_NUMBER.sub(r"&#0\1", text) if "&#" in text else text)


@functools.lru_cache(maxsize=2048)
def _read_tag(markup: str) -> _Tag:
    markup = markup.lower()
    named = _NAME.match(markup)
    if not named:
        return _Tag("", False)
    name = named[2]
    if named[1] or name in ("style", "script", "title"):
        return _Tag(name, bool(named[1]))
    found = {key: a or b or c for key, a, b, c in reversed(_ATTRIBUTE.findall(markup))}
    style = found.get("style", "")
    if "hidden" in found:
        style += ";display:none"
    if "color" in found and name == "font":
        style = f"color:{found['color']};{style}"
    if "bgcolor" in found or "background" in found:
        style = f"background:{found.get('background') or found.get('bgcolor')};{style}"
    if "size" in found and name == "font":
        style = f"font-size:medium;{style}"
    target = found.get("href") or found.get("src", "")
    target = unescape(target[:300]) if "&#" in target else target[:300]
    return _Tag(name, False, _look(style) if style else None, target, found.get("class", "")[:200])


@functools.lru_cache(maxsize=1024)
def _look(style: str) -> _Look | None:
    rules = {name: value.strip() for name, value in _DECLARATION.findall(style)}
    gone = (
        rules.get("display") == "none"
        or rules.get("visibility") in ("hidden", "collapse")
        or ("opacity" in rules and _pixels(rules["opacity"]) < 0.05)
        or any(_pixels(rules[side]) < -500 for side in _OFFSETS.intersection(rules))
        or (
            rules.get("overflow") == "hidden"
            and any(_pixels(rules[extent]) <= 1 for extent in _EXTENTS.intersection(rules))
        )
    )
    paper = (
        rules.get("background-image") or rules.get("background-color") or rules.get("background")
    )
    look = _Look(
        gone,
        _pixels(rules["font-size"]) <= 2 if "font-size" in rules else None,
        _colour(rules["color"]) if "color" in rules else None,
        _colour(paper) if paper and paper not in ("transparent", "none") else None,
    )
    if rules.get("color") == "transparent":
        return look._replace(tiny=True)
    return look if look != _Look() else None


_OFFSETS = frozenset(["left", "top", "text-indent", "margin-left", "margin-top"])
_EXTENTS = frozenset(["height", "max-height", "width", "max-width"])


def _pixels(length: str) -> float:
    found = _LENGTH.match(length)
    if not found:
        return 16.0
    return float(found[1]) * {"em": 16, "rem": 16, "%": 0.16}.get(found[2], 1)


def _colour(value: str) -> Colour:
    if rgb := _RGB.match(value):
        return int(rgb[1]), int(rgb[2]), int(rgb[3])
    if digits := _HEX.match(value):
        red, green, blue = bytes.fromhex(
            digits[1] if len(digits[1]) == 6 else "".join(2 * digit for digit in digits[1])
        )
        return red, green, blue
    return {"white": _WHITE, "black": _BLACK}.get(value, _UNKNOWN)


@functools.lru_cache(maxsize=1024)
def _inherit(outer: _Look, own: _Look) -> tuple[_Look, bool]:
    """The look inside a tag, and whether text can be seen in it."""
    ink, paper = own.ink or outer.ink or _BLACK, own.paper or outer.paper or _WHITE
    look = _Look(outer.gone or own.gone, outer.tiny if own.tiny is None else own.tiny, ink, paper)
    blends = ink != _UNKNOWN and all(abs(a - b) < 16 for a, b in zip(ink, paper, strict=True))
    return look, not (look.gone or look.tiny or blends)


def _hiding_classes(sheet: str) -> set[str]:
    # Rules under @media hide text on some screens only.
    rules = _CLASS_RULE.findall(sheet.partition("@media")[0])
    looks = ((name, _look(style)) for name, style in rules)
    return {name for name, look in looks if look and (look.gone or look.tiny)}
