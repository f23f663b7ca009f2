"""Fetches the code of a run and builds the environments of its tasks, each in a pod of its own."""
