"""Statistics on each worker, timing scores and verdicts."""
