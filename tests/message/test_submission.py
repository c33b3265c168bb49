"""Only what the site wrote shows that a message began there."""

import pytest

from filterd.message.received import public_hop
from filterd.message.submission import submission

LOGIN = "from pc (pc.isp.example [203.0.113.5]) by mx.example.test (Postfix) with ESMTPSA id 1"
NAMED = LOGIN.replace(" by ", " (using TLSv1.3 (256/256 bits)) (Authenticated sender: bob)\tby ")
EXIM = (
    "from [203.0.113.5] (helo=[192.168.1.7]) by mx.example.test with esmtpsa (TLS1.3) "
    "(Exim 4.96) (envelope-from <bob@example.test>) id 1"
)
OUTSIDE = "from far.example (far.example [198.51.100.7]) by mx.example.test (Postfix) with ESMTP"
LMTP = "from mx.example.test ([127.0.0.1]) by mail.example.test with LMTP id 1"
AMAVIS = [
    "from localhost (localhost [127.0.0.1]) by mx.example.test (Postfix) with ESMTP id 2",
    "from mx.example.test ([10.0.0.1]) by scan (scan [10.0.0.2]) (amavis, port 10024) with ESMTP",
]
PICKUP = "by mx.example.test (Postfix, from userid 0) id 1"
FETCHMAIL = "from imap.isp.example [10.1.1.1] by home with IMAP (fetchmail-6.4.37)"


@pytest.mark.parametrize(
    ("hops", "meaning"),
    [
        ([LOGIN], "login"),
        ([EXIM], "login"),
        ([LMTP, *AMAVIS, NAMED], "login"),
        ([OUTSIDE, LOGIN], None),
        ([LMTP, OUTSIDE.replace("from far.example", "from mx.example.test"), LOGIN], None),
        ([OUTSIDE.replace("198.51.100.7", "10.0.0.9"), LOGIN], None),
        ([OUTSIDE.replace(" by ", ' (Client CN " by x with ESMTPSA ") by ')], None),
        ([OUTSIDE + ' for <"a by x with ESMTPSA"@example.test>'], None),
        ([LOGIN, OUTSIDE], None),
        ([FETCHMAIL, LOGIN.replace("mx.example.test", "imap.isp.example")], None),
        ([PICKUP], "cron"),
        ([LMTP, PICKUP], "cron"),
        (["from root by mx.example.test with local (Exim 4.96) id 1"], "cron"),
        (["(from root@localhost) by mx.example.test (8.17.1/Submit) id 1"], "cron"),
        ([PICKUP.replace("userid 0", "userid 33")], "server"),
        ([*AMAVIS, PICKUP], "server"),
        ([PICKUP, OUTSIDE], None),
        ([PICKUP, PICKUP], None),
        ([OUTSIDE, PICKUP], None),
        ([LMTP, "by mx.example.test (Postfix) id 1"], "server"),
        ([], None),
    ],
)
def test_where_a_message_began(hops, meaning):
    found = submission(hops, 30)
    assert meaning == (
        found and ("login" if found.has_logged_in else "cron" if found.is_local else "server")
    )
    assert submission(hops, 0) is None


def test_the_names_that_a_server_gives():
    assert submission([NAMED], 1).login == "bob"
    assert submission([EXIM], 1).envelope_sender == "bob@example.test"


def test_an_address_cannot_pass_the_entry_hop_off_as_a_delivery():
    assert public_hop(OUTSIDE + ' (envelope-from <"a with LMTP"@far.example>)')
    assert not public_hop(OUTSIDE.replace("ESMTP", "LMTP"))
