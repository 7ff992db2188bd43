"""The steps of a project, which share no state and talk by messages."""
