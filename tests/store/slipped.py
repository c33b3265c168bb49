"""The mailboxes behind released/slipped-1.backup, which format 1 learned from model-written mail.

Run 1 imported all three. Then ann's Junk was renamed, and its mail taken for ham (run 2). Bo's
newest ham (run 3) was undone, and cy was purged. Five of bo's spam have been deleted since.
"""

from tests.support.mail import ham, spam
from tests.support.maildirs import Maildir


def write_mailboxes(home, at_first=False):
    for number, user in enumerate(("ann", "bo", "cy")):
        box, first = Maildir(home / user), 100 * number
        junk = "Stuff" if user == "ann" and not at_first else "Junk"
        spams = range(first + 5 * (user == "bo" and not at_first), first + (8 if number else 30))
        for n in range(first, first + 12 + 2 * (user == "bo" and not at_first)):
            (box.folder("") / "cur" / f"h{n}:2,RS").write_bytes(ham(n))
        for n in spams:
            (box.folder(junk) / "cur" / f"s{n}:2,S").write_bytes(spam(n))
