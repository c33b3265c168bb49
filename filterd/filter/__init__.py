"""From a message to its verdicts: the pipeline, the rules, and the action to take."""
