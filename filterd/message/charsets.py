"""Bytes into text, by the charset label that the mail gives. No label means UTF-8."""

import codecs
import functools

import webencodings

# Labels that mail programs write and browsers refuse or never knew.
_MAIL_CODECS = {
    "utf-7": "utf-7",
    "unicode-1-1-utf-7": "utf-7",
    "iso-2022-kr": "iso2022_kr",
    "iso-2022-jp": "iso2022_jp_ext",
    "iso-2022-jp-2": "iso2022_jp_ext",
    "hz-gb-2312": "hz",
    "ks-c-5601-1987": "cp949",
    "eucgb2312-cn": "gbk",  # As Python's own email package labels GB 2312 headers.
    "cp850": "cp850",
    "cp874": "cp874",
    "cp932": "cp932",
    "cp936": "gbk",
    "cp949": "cp949",
    "cp950": "cp950",
}


def decode(data: bytes, label: str) -> str:
    """Bytes that the charset does not have become U+FFFD."""
    return webencodings.decode(data, _encoding(label))[0]  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=256)
def _encoding(label: str) -> webencodings.Encoding:
    label = label.lower().replace("_", "-") if label.isascii() else ""
    if label in _MAIL_CODECS:
        return webencodings.Encoding(label, codecs.lookup(_MAIL_CODECS[label]))
    return webencodings.lookup(label) or webencodings.UTF8
