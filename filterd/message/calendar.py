"""The words that a calendar program shows of an invitation (RFC 5545)."""

import re

from filterd.message.html import read_html

_FOLD = re.compile(r"\n[ \t]")
_PROPERTY = re.compile(
    r"^(summary|description|x-alt-desc|location|comment|url|attach)"
    r'(?:;(?:[^":\n]*+"[^"\n]*+"){0,9}[^":\n]*+)?:(.*)',
    re.I | re.M,
)
_ESCAPE = re.compile(r"\\([nN,;\\])")
_MAX_TAGS = 500


def calendar_text(source: str) -> str:
    values = [
        _ESCAPE.sub(lambda escape: "\n" if escape[1] in "nN" else escape[1], value)
        for name, value in _PROPERTY.findall(_FOLD.sub("", source.replace("\r", "")))
        if name.lower() != "attach" or "://" in value
    ]
    text = "\n".join(dict.fromkeys(values))
    # Descriptions are often HTML, labelled or not.
    return read_html(text, _MAX_TAGS).text if "</" in text else text
