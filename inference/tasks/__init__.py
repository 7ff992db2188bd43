"""From events to grouped tasks, and from probabilities to decisions and their revisions."""
