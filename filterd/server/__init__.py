"""The doors that mail comes in by: SMTP and LMTP, milter, spamd."""
