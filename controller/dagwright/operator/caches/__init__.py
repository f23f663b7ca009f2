"""Keeps what the controller knows of the cluster in memory."""
