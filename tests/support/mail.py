"""Model-written mail for tests. The same number always gives the same message."""

import random

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"

HAM_WORDS = """meeting agenda minutes review draft report thanks tomorrow lunch patch release notes
schedule budget garden recipe weekend photos school concert library chapter question answer server
backup invoice project deadline kitchen holiday train station family dinner seedlings compost"""
SPAM_WORDS = """winner prize lottery claim urgent cash bonus casino pills cheap discount guarantee
million offer free bitcoin profit click unsubscribe limited exclusive replica watches loan approved
verify suspended inheritance beneficiary jackpot miracle weight singles refinance bargain"""
COMMON_WORDS = "the and you for with this that your from have are will please today our"


def compose(sender, subject, body, name, headers=""):
    return (
        f"{headers}From: {sender}\nTo: alice@example.test\nSubject: {subject}\n"
        f"Date: Tue, 03 Mar 2026 10:00:00 +0000\nMessage-ID: <{name}@{sender.split('@')[1]}>\n"
        f"\n{body}\n"
    ).encode()


def _written(kind, number, words, sender, headers):
    dice = random.Random(f"{kind}{number}")
    subject = " ".join(dice.sample(words.split(), 3))
    body = " ".join(dice.choices(words.split() + COMMON_WORDS.split(), k=50))
    return compose(sender, subject, body, f"{dice.getrandbits(64):x}", headers)


def ham(number=0, headers=""):
    return _written("ham", number, HAM_WORDS, f"friend{number % 7}@example.org", headers)


def spam(number=0, headers=""):
    return _written("spam", number, SPAM_WORDS, f"deals{number}@offers.example", headers)


def newsletter(number=0, headers=""):
    """Reads like ham, and always comes from one sender."""
    headers += "List-Id: <allotment.news.example>\n"
    words = HAM_WORDS + " allotment bulletin harvest"
    return _written("news", number, words, "bulletin@news.example", headers)


def write_folder(folder, messages):
    folder.mkdir(parents=True, exist_ok=True)
    for number, message in enumerate(messages):
        (folder / f"{number:05}.eml").write_bytes(message)
    return folder


def write_training_mail(home, count=60):
    """Folders of ham and spam, numbered from 1000 so that low numbers stay unseen."""
    numbers = range(1000, 1000 + count)
    return write_folder(home / "ham", map(ham, numbers)), write_folder(
        home / "spam", map(spam, numbers)
    )
