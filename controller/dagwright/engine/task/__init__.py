"""Moves one task instance from waiting to its end."""
