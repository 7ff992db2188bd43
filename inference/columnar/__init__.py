"""Columns, and how they are grouped. Nothing here knows about crowds."""
