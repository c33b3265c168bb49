"""What a reader sees of an HTML part: its visible text and its links.

No tree is built, so time grows with the input and nesting costs nothing.
"""

import functools
import re
from html import unescape
from operator import itemgetter
from typing import NamedTuple

from filterd.message import css

MAX_TAGS = 3000
MAX_LINKS = 25
_MAX_TAG_LENGTH = 1000
_MAX_ATTRIBUTE_TEXT = 50  # Characters of distinct tags that are read, for each tag allowed.
_MAX_TEXT = 10  # Characters of text, likewise.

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
    r"""[\s"'/](style|href|text|color|bgcolor|background|class|hidden|size)(?![\w-])"""
    r"""(?:\s*+=\s*+(?:"([^"]*+)|'([^']*+)|([^\s>]*+)))?"""
)
_LONG_NUMBER = re.compile(r"&#0*+(\d{0,8})\d*+(?<=\d{9})")

_VOID = re.compile("area|base|br|col|embed|hr|img|input|link|meta|param|source|wbr")
_RAW = "style", "script", "title"
_BLOCK = re.compile(
    "address|article|aside|blockquote|body|br|button|caption|center|d[dlt]|div|fieldset|footer|form"
    "|h[1-6r]|header|img|input|li|main|nav|[ou]l|option|p|pre|section|select|table|textarea|t[dhr]"
)
_CLOSED_BY_NEXT = frozenset(["p", "li", "td", "tr", "a", "option"])


class Page(NamedTuple):
    text: str
    links: list[tuple[str, str]]  # The target, and the text that stands for it.
    tags: list[str]  # Their names, each once.
    hides_text: bool


class _Tag(NamedTuple):
    gap: str = ""  # What it puts between the texts on its two sides.
    name: str = ""
    nesting: int = 0  # 1 opens an element, -1 closes one.
    look: css.Look | None = None
    target: str = ""
    classes: str = ""


def read_html(source: str, max_tags: int = MAX_TAGS) -> Page:
    pieces = _MARKUP.split(_shortened(source, max_tags))  # Text, markup, text...
    markups = pieces[1::2]
    distinct = _read_tags(markups, max_tags * _MAX_ATTRIBUTE_TEXT)
    tags = list(map(distinct.__getitem__, markups))
    pieces[1::2] = map(itemgetter(0), tags)

    sheets = [markup[:2000] for markup, tag in distinct.items() if tag.name == "style"]
    hiding = css.hiding_classes("".join(sheets[:3]).lower()) if sheets else set()
    looks = {tag.look for tag in distinct.values() if tag.look}
    hides_text = bool(hiding or _may_hide(looks)) and _blank_hidden(pieces, tags, hiding)

    anchors = [markup for markup, tag in distinct.items() if tag.target][:MAX_LINKS]
    links = [_link(pieces, tags, markups.index(markup)) for markup in anchors]
    names = list(dict.fromkeys(filter(None, map(itemgetter(1), distinct.values()))))
    return Page(_plain("".join(pieces), max_tags * _MAX_TEXT), links, names, hides_text)


def _shortened(source: str, max_tags: int) -> str:
    """Its start and its end, if it holds more markup than there is time for."""
    while len(source) > 4 * max_tags:
        work = source.count("<") + (source.count("=") + source.count("-")) // 8
        if work <= max_tags:
            break
        keep = int(len(source) * min(max(max_tags / work, 0.1), 0.7)) // 2
        source = source[:keep] + source[len(source) - keep :]
    return source


def _read_tags(markups: list[str], allowance: int) -> dict[str, _Tag]:
    """Each distinct markup, read. Past the allowance only names are."""
    tags = {}
    for markup in dict.fromkeys(markups):
        tags[markup] = _read_tag(markup[: _MAX_TAG_LENGTH if allowance > 0 else 12])
        allowance -= 60 + min(len(markup), _MAX_TAG_LENGTH)
    return tags


@functools.lru_cache(maxsize=4096)
def _read_tag(markup: str) -> _Tag:
    markup = markup.lower()
    named = _NAME.match(markup)
    if not named:
        return _Tag()
    name = named[2]
    gap = "\n" if _BLOCK.fullmatch(name) else ""
    if name in _RAW or _VOID.fullmatch(name):
        return _Tag(gap, name)
    if named[1]:
        return _Tag(gap, name, -1)
    found = {key: a or b or c for key, a, b, c in reversed(_ATTRIBUTE.findall(markup))}
    style = found.get("style", "")
    if "hidden" in found:
        style += ";display:none"
    if name == "font" and "color" in found:
        style = f"color:{found['color']};{style}"
    if name == "font" and "size" in found:
        style = f"font-size:medium;{style}"
    if name == "body" and "text" in found:
        style = f"color:{found['text']};{style}"
    if paper := found.get("background") or found.get("bgcolor"):
        style = f"background:{paper};{style}"
    target = unescape(found.get("href", "")[:200]).strip() if name == "a" else ""
    look = css.read_style(style) if style else None
    return _Tag(gap, name, 1, look, target, found.get("class", "")[:100])


def _may_hide(looks: set[css.Look]) -> bool:
    """Most pages have nothing that could hide text, and need no walk."""
    if len(looks) > 30 or any(look.gone or look.tiny for look in looks):
        return True
    inks = {look.ink for look in (css.PAGE, *looks) if look.ink}
    papers = {look.paper for look in (css.PAGE, *looks) if look.paper}
    return any(css.blends(ink, paper) for ink in inks for paper in papers)


def _blank_hidden(pieces: list[str], tags: list[_Tag], hiding_classes: set[str]) -> bool:
    """Empty the pieces that cannot be seen, and say whether any held text."""
    stack: list[tuple[str, css.Look, bool]] = []
    open_count: dict[str, int] = {}
    look, visible, hid_text, at = css.PAGE, True, False, 0
    for _, name, nesting, own, _, classes in tags:
        at += 2
        was_gone = look.gone
        if open_count.get(name) and (
            nesting < 0 or (name in _CLOSED_BY_NEXT and stack[-1][0] == name)
        ):
            closed = ""
            while closed != name:
                closed, look, visible = stack.pop()
                open_count[closed] -= 1
        if nesting > 0:
            stack.append((name, look, visible))
            open_count[name] = open_count.get(name, 0) + 1
            if classes and hiding_classes and not hiding_classes.isdisjoint(classes.split()):
                own = css.GONE
            if own:
                look, visible = css.inherit(look, own)
        if look.gone or (was_gone and nesting < 0):
            pieces[at - 1] = ""
        if not visible and pieces[at] and not pieces[at].isspace():
            pieces[at], hid_text = "", True
    return hid_text


def _link(pieces: list[str], tags: list[_Tag], opening: int) -> tuple[str, str]:
    closing = opening + 1
    while closing < min(len(tags), opening + 4) and tags[closing].name != "a":
        closing += 1
    return tags[opening].target, "".join(pieces[2 * opening + 2 : 2 * closing + 1])[:200]


def _plain(text: str, limit: int) -> str:
    text = text.replace("&nbsp;", " ").replace("&zwnj;", "").strip()
    if len(text) > limit:
        text = text[: limit // 2] + text[len(text) - limit // 2 :]
    if "&" not in text:
        return text
    # Python refuses to read a number of thousands of digits.
    return unescape(_LONG_NUMBER.sub(r"&#0\1", text) if "&#" in text else text)
