"""A style sheet's rules, as far as they apply on the screen (CSS Syntax 3, section 5)."""

import re
from collections.abc import Iterator

from filterd.message.html.declarations import read_style, without_comments
from filterd.message.html.media import media_holds

_MAX_MARKS = 30_000  # Braces and commas.
_BRACE = re.compile(r"([^{}]*+)([{}]|\Z)")
_STATEMENTS = re.compile(r"(?:\s*+(?:<!--|-->|@[^;]*+;)){0,50}\s*+")
_AT_RULE = re.compile(r"@(media|supports|layer)\b(.*)", re.I | re.S)
_CONDITION = re.compile(r"\(([^()]*+)\)")


def read_rules(sheets: list[str]) -> Iterator[tuple[str, str]]:
    """Each rule's selectors and declarations, in order. Of too many, the first and the last."""
    marks = sum(sheet.count(mark) for sheet in sheets for mark in "{},")
    for sheet in map(without_comments, sheets):
        if marks > _MAX_MARKS:
            keep = len(sheet) * _MAX_MARKS // marks // 2
            yield from _rules(sheet[:keep].rpartition("}")[0])
            yield from _rules(sheet[len(sheet) - keep :].partition("}")[2])
        else:
            yield from _rules(sheet)


def _rules(sheet: str) -> Iterator[tuple[str, str]]:
    # For each open block: its selectors, "" if it holds rules, or None if it does not apply.
    blocks: list[str | None] = [""]
    stray = ""
    for found in _BRACE.finditer(sheet):
        text, brace = found.groups()
        selectors = blocks[-1]
        if brace != "{":
            if selectors:
                yield selectors, text
            if len(blocks) > 1:
                blocks.pop()
            else:
                stray = "}"  # It spoils the next rule's selector.
        elif selectors == "":
            prelude = stray + _STATEMENTS.sub("", text, 1).rstrip()
            blocks.append(prelude if prelude[:1] not in "@" else "" if _applies(prelude) else None)
            stray = ""
        else:
            # Nested rules are not read, as in most mail readers, but what stands around them is.
            if selectors:
                yield selectors, text.rpartition(";")[0]
            blocks.append(None)


def _applies(at_rule: str) -> bool:
    found = _AT_RULE.match(at_rule[:1000].lower())
    if not found or found[1] == "layer":
        return bool(found)
    if found[1] == "media":
        return media_holds(found[2])
    words = found[2].split()
    known = [any(read_style(test, False)) for test in _CONDITION.findall(found[2])]
    return (any if "or" in words else all)(known) != ("not" in words)
