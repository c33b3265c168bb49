"""Reading messages and mailboxes, and editing a header block."""
