import base64
from xml.etree import ElementTree

from tests.evaluation.page import Page
from tests.support import mail

MARKUP = '<script>alert(1)</script><img src="http://example.com/x">{{ 7*7 }}'


def test_the_page_stands_alone_and_keeps_mail_as_text(evaluate, tmp_path):
    ham, spam = mail.write_training_mail(tmp_path, 20)
    (ham / "<b>\udcff.eml").write_bytes(mail.compose("a@b.example", MARKUP, mail.SPAM_WORDS, "1"))
    report = tmp_path / "report.html"
    kinds = "--model", "multinomial", "--model", "bernoulli"
    found = evaluate.json("--ham", ham, "--spam", spam, *kinds, "--folds", 2, "--html", report)
    page = Page(report)

    assert MARKUP in page.texts("bdi")
    assert any("<b>" in text for text in page.texts("small"))
    assert not page.texts("script") + page.texts("b") + page.values("href")
    assert found["top_words"]["spam"][0]["word"] in page.texts("bdi")
    cells = [
        int(e.text)
        for e in page.elements
        if e.tag == "td" and "class" in e.attributes and e.text.strip().isdecimal()
    ][:4]
    assert cells == [found["confusion"][name] for name in ("tn", "fp", "fn", "tp")]
    images = page.values("src")
    assert len(images) == 4  # The ROC curve, the learning curve, and a histogram for each kind.
    for image in images:
        svg = base64.b64decode(image.removeprefix("data:image/svg+xml;base64,"), validate=True)
        assert ElementTree.fromstring(svg).tag.endswith("svg")


def test_a_test_set_of_one_class_has_no_roc_curve(evaluate, tmp_path):
    ham, spam = mail.write_training_mail(tmp_path, 2)
    report = tmp_path / "report.html"
    evaluate("--ham", ham, "--spam", spam, "--test-ham", ham, "--html", report)
    assert "Learning curve" in report.read_text()
    assert "ROC curve" not in report.read_text()
