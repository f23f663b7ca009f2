"""Reads and changes a cluster on a person's behalf. The command line and the dashboard both come through here."""
