"""The proxy door: SMTP or LMTP in, and a next hop or Maildirs out."""
