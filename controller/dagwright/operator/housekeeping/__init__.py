"""Cleans up and archives what has finished."""
