"""The application: command line, sources, sinks and report."""
