import pytest

from filterd.message.key import former_key, message_key
from tests.support.journeys import JOURNEYS, MESSAGE
from tests.support.wrappers import report, tagged


@pytest.mark.parametrize("journey", JOURNEYS)
def test_the_way_to_the_mailbox_leaves_the_key_alone(journey):
    assert message_key(JOURNEYS[journey](MESSAGE)) == message_key(MESSAGE)


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"seedlings", b"saplings"), (b"<1@", b"<2@"), (b"Plans", b"Maps"), (b"ann@", b"bob@")],
)
def test_another_message_has_another_key(old, new):
    assert len(message_key(MESSAGE)) == 16
    assert message_key(MESSAGE.replace(old, new)) != message_key(MESSAGE)


def test_the_end_of_a_large_message_counts():
    large = MESSAGE + b"x" * 3_000_000
    assert message_key(large + b"a") != message_key(large + b"b")


def test_keys_are_those_that_ledgers_hold():
    assert message_key(MESSAGE).hex() == "c2c89ee8b561211962bf1d9e2936ab8d"
    assert former_key(tagged(MESSAGE, "Spam:")).hex() == "26b3edd59600aad437af39e6793de98e"
    assert former_key(tagged(MESSAGE, "[SPAM] [Junk]")).hex() == "dcd256de3d9e860f5e7f3a3b25ab4385"
    assert former_key(report(MESSAGE)).hex() == "a756d14295b6301b6715eef197a794fd"
    for unchanged in MESSAGE, tagged(MESSAGE, "***SPAM***"), tagged(MESSAGE, "Re: [SPAM]"):
        assert former_key(unchanged) is None
