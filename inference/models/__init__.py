"""Models of how workers answer. Each is fitted on a sample, and then scores any tasks."""
