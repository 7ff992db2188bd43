"""The model of the workers: their tables, records, times and verdicts."""
