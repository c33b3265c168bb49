"""A message as hashed tokens."""
