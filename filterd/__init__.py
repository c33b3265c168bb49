"""A learning spam filter between a mail server and its mailboxes."""

__version__ = "0.1.0"
