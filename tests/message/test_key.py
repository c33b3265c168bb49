import pytest

from filterd.message.key import message_key, without_spam_tag
from tests.support.journeys import JOURNEYS, MESSAGE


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


def test_only_a_tag_is_taken_off_a_subject():
    assert without_spam_tag("*****SPAM***** [SPAM 7.1] Hello") == "Hello"
    assert without_spam_tag("[spam-talk] Spam again") == "[spam-talk] Spam again"
