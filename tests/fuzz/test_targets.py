"""The fuzz targets on their seeds, cut short at each byte, and on inputs that once failed."""

import pytest

from fuzz.__main__ import NAMES
from fuzz.targets import TARGETS

FINDINGS = {
    "headers": [b"A: b\nX-Spam: " + b"x" * 55 + b"\n folded just past the window\n"],
    "smtp": [b"UN\rKNOWN\0\r\n", b"VRFY a@\r\n"],
}


@pytest.mark.parametrize("name", sorted({*NAMES, *TARGETS}))
def test_no_seed_or_past_finding_breaks_a_promise(name):
    target, seeds = TARGETS[name]
    for seed in *seeds, *FINDINGS.get(name, ()):
        for end in range(len(seed) + 1):
            target(seed[:end])
