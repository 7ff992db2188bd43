"""Live sources for a run on one machine."""
