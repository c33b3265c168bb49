"""One small module per command: options in, text out."""
