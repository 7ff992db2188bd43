"""Columns, and how they are grouped and stored. Nothing here knows about crowds."""
