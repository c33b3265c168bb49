"""The ways out: the relay client and the Maildir writer."""
