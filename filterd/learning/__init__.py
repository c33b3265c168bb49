"""From what people do with their mail to labels, and from labels to a current model."""
