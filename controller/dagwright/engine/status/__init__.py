"""Explains, compares and encodes the status of a run."""
