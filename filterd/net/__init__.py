"""What the doors and the ways out share: streams, envelopes, line ends, TLS."""
