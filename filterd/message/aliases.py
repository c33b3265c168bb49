"""The address that a message was sent to, before the mail server expanded its aliases.

Only what the site's own server wrote counts: the top Received field, and what stands above it.
ORCPT would not do, since a stranger can give any address there.
"""

import re

from filterd.message.parsing import Message

_FOR = re.compile(r'\sfor <([^\s<>"]+)>;[^;<>]*$')  # Servers write it for a sole recipient.


def original_recipient(message: Message) -> str:
    """Empty if the server does not say."""
    if not (received := message.headers("received")):
        return ""
    if "x-original-to" in message.order[: message.order.index("received")]:
        return message.headers("x-original-to")[0]
    return "".join(_FOR.findall(received[0][-1000:]))
