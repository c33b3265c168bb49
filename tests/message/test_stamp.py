import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.message.stamp import is_ours, stamp

OURS = [("X-Spam-Checker-Version", "filterd"), ("X-Spam-Status", "No")]


def stamped(raw, headers=OURS, prefix="X-Spam-"):
    return b"".join(stamp(raw, headers, prefix))


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_forgeries_go_and_every_other_byte_stays(newline):
    kept = [b"Subject: x\0\xff", b"X-Spammer: me", b"no colon", b"", b"X-Spam-Flag: YES", b""]
    forged = [b"x-SPAM-flag :", b"\tYES", b" really", b"X-Spam: Yes"]
    raw = newline.join([*forged, *kept[:3], *forged, *kept[3:]])
    ours = [b"X-Spam-Checker-Version: filterd", b"X-Spam-Status: No"]
    assert stamped(raw) == newline.join(ours + kept)


def test_an_mbox_line_stays_first():
    assert stamped(b"From a Mon\nA: b\n\n").startswith(b"From a Mon\nX-Spam-Checker")


def test_a_leading_continuation_line_cannot_extend_the_verdict():
    assert b"X-Spam-Status: No\nX-Spam-Checker-Version: filterd\n Yes" in stamped(b" Yes\n\nbody")


def test_a_trial_leaves_the_other_filters_headers():
    raw = b"X-Spam-Flag: YES\nX-Trial-Flag: YES\nX-Trial-Note: x\n\n"
    assert stamped(raw, [], "X-Trial-") == b"X-Spam-Flag: YES\nX-Trial-Note: x\n\n"
    assert is_ours("x-trial-flag", "X-Trial-")
    assert not is_ours("X-Spam-Flag", "X-Trial-")


@given(st.lists(st.sampled_from([b"\n", b"\r", b" ", b"A: b", b"From x", b"X-Spa", b"\0"])))
def test_without_forgeries_nothing_changes(pieces):
    assert stamped(b"".join(pieces), []) == b"".join(pieces)
