"""Decides the next steps of a run as a whole."""
