"""Decides what datasets cover, which runs may start, and what is stale."""
