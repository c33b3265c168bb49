"""The crash test: mail and labels go through real Postfix while things break, and are counted."""
