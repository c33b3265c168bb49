"""Tokens and keys must not depend on the version of Python."""

import ast
import re
import sys
import unicodedata
from pathlib import Path

import pytest

import filterd
from filterd.classifier.features.tokens import tokenize
from filterd.message.parsing import parse
from filterd.message.unicode import as_unicode_14

PACKAGE = Path(filterd.__file__).parent
POSSESSIVE_GROUP = re.compile(r"\)(?:[*+?]|\{[\d,]+\})\+")
ESCAPE_OR_CLASS = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]")


def has_possessive_group(pattern):
    return bool(POSSESSIVE_GROUP.search(ESCAPE_OR_CLASS.sub("x", pattern)))


def test_a_possessive_group_is_recognised():
    assert all(map(has_possessive_group, ["(?:ab)*+", "(a)++", "(a){1,2}+", r"(\\)?+"]))
    assert not any(map(has_possessive_group, ["(?>(?:ab)*)", r"\)*+", "[)*+]", "[^)]*+"]))


def test_no_pattern_has_a_possessive_group():
    """Python 3.11.2, which Debian 12 has, matches `(?:...)*+` wrongly. `(?>(?:...)*)` is right."""
    found = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}"
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(text := node.value, str | bytes)
        if has_possessive_group(text if isinstance(text, str) else text.decode("latin-1"))
    ]
    assert not found


@pytest.mark.parametrize(
    "template",
    [
        "\nab#cd",
        "From: ab#cd <a@b.example>\n\n",
        "Content-Type: text/html\n\n<a href='http://ab#cd.example'>x</a>",
    ],
)
def test_a_letter_that_only_newer_pythons_know_is_read_as_an_unknown_character(template):
    newer, unknown = (parse(template.replace("#", c).encode()) for c in "\U0001ccd6\ufffd")
    assert tokenize(newer) == tokenize(unknown)
    assert newer.fields == unknown.fields


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="its tables are newer than the list")
def test_this_python_is_left_with_the_letters_and_digits_of_unicode_14():
    every = "".join(map(chr, range(0x40000)))
    assert sum(map(str.isalnum, as_unicode_14(every))) == 133_547
    if unicodedata.unidata_version == "14.0.0":
        assert sum(map(str.isalnum, every)) == 133_547
