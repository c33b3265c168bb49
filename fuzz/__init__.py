"""Coverage-guided fuzzing of the parsers that filterd has of its own."""
