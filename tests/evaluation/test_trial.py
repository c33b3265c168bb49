import pytest

from filterd.filter.verdict import Verdict
from filterd.message.stamp import stamp
from tests.evaluation.page import Page
from tests.support import mail, wrappers

PREFIX = "X-Filterd-"
MARKS = {"spam": "X-Spam-Flag: YES\n", "ham": "X-Spam-Status: No, score=0.2\n", None: ""}


def arrived(ours, present):
    raw = mail.compose("ann@example.org", "<i>Hello</i>", "Text", "1", MARKS[present])
    return b"".join(stamp(raw, Verdict(ours).headers(PREFIX), PREFIX))


@pytest.fixture
def on_trial(tmp_path):
    return "-o", f"header_prefix={PREFIX}", "--maildir", tmp_path / "{user}"


def sources(cases):
    return [case["source"] for case in cases]


def test_both_filters_are_judged_by_what_people_did(evaluate, file_in, on_trial):
    file_in("", "S", arrived("ham", "ham"))
    file_in(".Junk", "S", arrived("spam", "spam"))
    we_lost = file_in("", "S", arrived("spam", None))
    rescued = file_in(".Archive", "", arrived("ham", "spam"))
    moved_to_junk = file_in(".Junk", "", arrived("spam", "ham"))
    file_in(".Trash", "S", arrived("spam", "ham"))
    found = evaluate.json(*on_trial)
    trial = found["trial"]
    assert found["confusion"] == {"tp": 2, "fp": 1, "tn": 2, "fn": 0}
    assert trial["present"]["confusion"] == {"tp": 1, "fp": 1, "tn": 2, "fn": 1}
    assert sources(trial["filterd"]["errors"]) == [we_lost]
    assert sources(trial["present"]["errors"]) == [rescued, moved_to_junk]


def test_disagreements_that_nobody_saw_are_listed_and_not_counted(
    evaluate, file_in, on_trial, tmp_path
):
    unread = file_in("", "", arrived("spam", "ham"))
    junked = file_in(".Junk", "", arrived("ham", "spam"))
    # Nothing files bob's spam, so flagged mail in his Inbox was not rescued.
    only_tagged = file_in("", "", arrived("ham", "spam"), user="bob")
    file_in(".Junk", "", arrived("spam", "spam"))
    file_in("", "S", mail.ham())
    found = evaluate.json(*on_trial)
    assert sources(found["trial"]["disputed"]) == [junked, only_tagged, unread]
    assert (found["trial"]["agreed"], found["trial"]["unstamped"]) == (1, 1)
    assert not any(found["confusion"].values())

    out = evaluate(*on_trial, "--html", tmp_path / "trial.html").stdout
    assert junked in out.partition("nobody has looked at: 3")[2]
    page = Page(tmp_path / "trial.html")
    assert page.texts("small").count(junked) == 1
    assert "<i>Hello</i>" in page.texts("bdi")


def test_it_reads_the_stamps_that_filterd_really_writes(
    evaluate, filterd, trained, file_in, on_trial
):
    stamped = filterd("filter", *on_trial[:2], stdin=mail.spam(1, MARKS["ham"])).stdout
    file_in(".Junk", "", stamped)
    trial = evaluate.json(*on_trial)["trial"]
    assert (trial["filterd"]["recall"], trial["present"]["recall"]) == (1, 0)


def test_it_cross_validates_when_asked_or_when_nothing_is_stamped(evaluate, file_in, on_trial):
    for n in range(3):
        file_in("", "S", mail.ham(n))
        file_in(".Junk", "", mail.spam(n))
    result = evaluate(*on_trial)
    assert "cross-validation" in result.stdout
    assert "X-Filterd-Status" in result.stderr
    file_in("", "S", arrived("ham", "ham"))
    assert "trial" not in evaluate.json(*on_trial, "--folds", 2)


def test_a_wrapper_is_the_present_filters_mark(evaluate, file_in, on_trial):
    raw = wrappers.enclose(wrappers.fields(mail.spam()), [mail.spam()])
    file_in(".Junk", "S", b"".join(stamp(raw, Verdict("spam").headers(PREFIX), PREFIX)))
    assert evaluate.json(*on_trial)["trial"]["present"]["confusion"]["tp"] == 1
