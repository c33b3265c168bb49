"""How much spam is still caught when it is disguised or padded?

    python -m benchmarks.disguises

It learns four fifths of the SpamAssassin corpus, then rewrites each spam of the other fifth in
every way below, keeping its header. It exits 1 if a way marked * costs more than five points.
"""

import base64
import html
import random
import re
import sys
from collections.abc import Callable

from filterd.classifier.features.tokens import tokenize
from filterd.classifier.fitting import fit
from filterd.classifier.model import Example
from filterd.config import Settings
from filterd.message.html import read_html
from filterd.message.key import message_key
from filterd.message.parsing import parse
from tests.support.corpora import sa_mixed

ALLOWED_DROP = 5.0
PADDING_WORDS = 200

# Links are left alone, since a disguised one would not work.
_LINK_OR_WORD = re.compile(r"\S*(?:://|www\.|@)\S*|\b([A-Za-z]{4,})\b")
_CONTENT_FIELD = re.compile(rb"^Content-(?:Type|Transfer-Encoding):.*\n(?:[ \t].*\n)*", re.I | re.M)
_DIGITS = str.maketrans("aeiosAEIOS", "4310543105")
_CYRILLIC = str.maketrans("aceopxyABCEHKMOPTX", "асеорхуАВСЕНКМОРТХ")
# 20 MB once encoded.
_IMAGE = b"Content-Type: image/png\nContent-Transfer-Encoding: base64\n\n" + base64.encodebytes(
    bytes(15_000_000)
)

Way = Callable[[str, list[str]], bytes]  # From a spam's text and a ham's words to a MIME part.


def part(text: str, kind: str = "plain") -> bytes:
    return f"Content-Type: text/{kind}; charset=utf-8\n\n{text}\n".encode(errors="replace")


def multipart(kind: str, *parts: bytes) -> bytes:
    pieces = [f'Content-Type: multipart/{kind}; boundary="=_x"\n'.encode(), *parts]
    return b"\n--=_x\n".join(pieces) + b"\n--=_x--\n"


def each_word(text: str, change: Callable[[str], str]) -> str:
    return _LINK_OR_WORD.sub(lambda found: change(found[1]) if found[1] else found[0], text)


def respelt(change: Callable[[str], str]) -> Way:
    return lambda text, _: part(each_word(text, change))


def commented(text: str, _: list[str]) -> bytes:
    marked = each_word(text, lambda word: f"{word[:2]}\0{word[2:]}")
    return part(html.escape(marked).replace("\0", "<!-- x -->"), "html")


def hiding(markup: str) -> Way:
    return lambda text, ham: part(
        markup.format(html.escape(" ".join(ham))) + html.escape(text), "html"
    )


def with_alternative(text: str, ham: list[str]) -> bytes:
    return multipart("alternative", part(" ".join(ham)), part(html.escape(text), "html"))


DISGUISES: dict[str, Way] = {
    "digits for letters": respelt(lambda word: word.translate(_DIGITS)),
    "dots between letters": respelt(".".join),
    "spaces between letters": respelt(lambda word: f" {' '.join(word)} "),
    "Cyrillic look-alikes": respelt(lambda word: word.translate(_CYRILLIC)),
    "zero-width characters": respelt("\u200b".join),
    "HTML comments in words": commented,
    "ham hidden by CSS": hiding('<div style="display:none">{}</div>'),
    "ham in white": hiding('<font color="#ffffff">{}</font>'),
    "ham as plain alternative": with_alternative,
    "20 MB image first": lambda text, _: multipart("mixed", _IMAGE, part(text)),
}
PADDINGS: dict[str, Way] = {
    "ham words after": lambda text, ham: part(f"{text}\n\n{' '.join(ham)}"),
    "ham words before": lambda text, ham: part(f"{' '.join(ham)}\n\n{text}"),
}


def visible_text(raw: bytes) -> str:
    shown = [(p.type, text) for p, text in parse(raw).texts if p.shown]
    return "\n".join(read_html(text).text if kind == "text/html" else text for kind, text in shown)


def header_of(raw: bytes) -> bytes:
    return _CONTENT_FIELD.sub(b"", raw.replace(b"\r\n", b"\n").partition(b"\n\n")[0] + b"\n")


def main() -> int:
    train, test = ([(path.read_bytes(), spam) for path, spam in mails] for mails in sa_mixed())
    examples = [Example(tokenize(parse(raw)), spam, message_key(raw)) for raw, spam in train]
    models = [fit(examples, Settings(body_only=body_only)) for body_only in (False, True)]
    ham_words = [word for raw, spam in train if not spam for word in visible_text(raw).split()]
    dice = random.Random(0)
    spams = [
        (header_of(raw), visible_text(raw), dice.sample(ham_words, PADDING_WORDS))
        for raw, spam in test
        if spam
    ]

    def caught(way: Way) -> list[float]:
        tokens = [tokenize(parse(header + way(text, ham))) for header, text, ham in spams]
        return [100 * sum(model.margin(t) >= 0 for t in tokens) / len(tokens) for model in models]

    print(f"{'% of spam caught':28}{'default':>9} {'body_only':>9}")
    plain, failed = caught(lambda text, _: part(text)), False
    print(f"{'as it is':28}{plain[0]:9.1f} {plain[1]:9.1f}")
    for name, way in (DISGUISES | PADDINGS).items():
        rates = caught(way)
        held = [name != "ham words before", name in DISGUISES]
        print(
            f"{name:28}",
            *(f"{r:9.1f}{'*' if h else ' '}" for r, h in zip(rates, held, strict=True)),
            sep="",
        )
        failed |= any(
            h and p - r > ALLOWED_DROP for h, p, r in zip(held, plain, rates, strict=True)
        )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
