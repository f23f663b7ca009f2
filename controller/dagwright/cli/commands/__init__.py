"""Declares each command's options and help. A command imports its work when it runs, to start quickly."""
