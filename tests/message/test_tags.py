import pytest

from filterd.classifier.features.tokens import tokenize
from filterd.message.key import message_key
from filterd.message.marks import read_marks
from filterd.message.parsing import parse
from filterd.message.tags import without_spam_tag
from tests.support.journeys import MESSAGE

ANYWHERE = """***SPAM***|*** SPAM ***|*****SPAM(7.1)*****|[Possible Spam]|***UCE***|{Spam?}|[Junk]
[SPAM-VERDACHT]|(Спам)|[SPAM 7.1/5.0]|[SPAM(5.2)]|[SPAM:####]|[Spam score: 12]|[SPAM] [Junk]
[!! SPAM]|[Norton says spam]|[垃圾邮件]|【迷惑メール】|[Courrier indésirable]|<SPAM>|--SPAM--|[BULK]
[Correo no deseado]|[Junk E-Mail]|++Spam++|[[SPAM]]|(Probably spam)|[SPAM ****]|[Вероятно спам]"""
IN_FRONT = """SPAM:|Spam:|Possible spam:|SPAM-LOW:|Spamverdacht:|SPAM(7.1):|SPAM -|[SPAM]:|JUNK:
[SPAM] (7.1)|***SPAM*** [07.10/05.00]|SPAM: {Spam?} **SPAM**|=?utf-8?b?KNCh0L/QsNC8KQ==?="""
ORDINARY = """[spam-talk] Spam again|[Spambayes] Release|Re: [SPAM] Hello|Spam report: Monday
Junk sale on Saturday|[Junk Food Club] Menu|[PATCH 1/2] Mend it|*** URGENT *** Read|(7.1) Notes
[Not spam] Hello|Hello (this is not spam)|Hello (more spam)|Bulk order: 20 chairs|Spam - a history
[How we fight spam here] Hello|The [SPAM] tag is wrong|[anti-spam news] Hello|Spam"""


def each(text):
    return text.replace("\n", "|").split("|")


@pytest.mark.parametrize(
    "subject",
    [f"{tag} Plans for the garden" for tag in each(ANYWHERE) + each(IN_FRONT)]
    + [f"Plans for the garden {tag}" for tag in each(ANYWHERE)],
)
def test_a_tag_is_a_mark_and_changes_neither_key_nor_tokens(subject):
    raw = MESSAGE.replace(b"Plans for the garden", subject.encode())
    assert message_key(raw) == message_key(MESSAGE)
    assert tokenize(parse(raw)) == tokenize(parse(MESSAGE))
    assert read_marks(parse(raw)).other


@pytest.mark.parametrize("subject", each(ORDINARY))
def test_other_subjects_are_left_alone(subject):
    assert without_spam_tag(subject) == subject
    assert read_marks(parse(f"Subject: {subject}\n\n".encode())).other is None


@pytest.mark.parametrize("subject", ["[list] Hello", "*** Sale ***", "Re: Hello", "Sale!!", ""])
def test_a_tag_takes_nothing_with_it(subject):
    for tag in "***SPAM***", "[SPAM]":
        assert without_spam_tag(f"{tag} {subject}") == subject
        assert without_spam_tag(f"{subject} {tag}") == subject
