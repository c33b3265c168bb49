"""Where messages lie: Maildirs, mbox files and folder roles."""
