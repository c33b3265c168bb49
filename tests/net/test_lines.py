import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.net.envelope import Address
from filterd.net.lines import as_data, as_file

line_noise = st.lists(st.sampled_from([b"\r", b"\n", b"\r\n", b".", b"x"]), max_size=15).map(
    b"".join
)
chunk_lists = st.lists(line_noise.map(memoryview), max_size=3)


@given(chunk_lists, st.integers(1, 9))
def test_data_is_the_same_however_it_is_sliced(chunks, size):
    lines = re.split(rb"\r?\n", b"".join(chunks))
    lines = lines[:-1] if lines[-1] == b"" else lines
    stuffed = [b"." * line.startswith(b".") + line + b"\r\n" for line in lines]
    assert b"".join(as_data(chunks, size)) == b"".join(stuffed) + b".\r\n"


@given(chunk_lists, st.integers(1, 9))
def test_a_file_is_the_same_however_it_is_sliced(chunks, size):
    assert b"".join(as_file(chunks, size)) == b"".join(chunks).replace(b"\r\n", b"\n")


@pytest.mark.parametrize(
    ("path", "folder", "expected"),
    [
        ("<Jo+a+b@Example.org>", "Junk", "<Jo+Junk@Example.org>"),
        ("<postmaster>", "Junk", "<postmaster+Junk>"),
        ("<+15550100@example.org>", "Junk", "<+15550100+Junk@example.org>"),
        ("<@relay.example:jo@example.org>", "Junk", "<jo+Junk@example.org>"),
        ("jo@example.org", "Junk E-mail", '<"jo+Junk E-mail"@example.org>'),
        (r'<"a\"@b"@example.org>', "Junk", r'<"a\"@b+Junk"@example.org>'),
    ],
)
def test_a_detail_replaces_any_other(path, folder, expected):
    assert Address(path).with_detail(folder).path == expected
