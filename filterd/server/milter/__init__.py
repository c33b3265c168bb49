"""The milter door: Postfix or Sendmail shows each message, and is told what to change."""
