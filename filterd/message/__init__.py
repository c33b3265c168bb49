"""Reading one message, and editing its header block."""
