"""The spamd door: SpamAssassin's protocol, for spamc, Exim and spamass-milter."""
