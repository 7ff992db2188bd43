"""Stored records, their versions and migrations."""
