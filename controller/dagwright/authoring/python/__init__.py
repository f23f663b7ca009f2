"""Pipelines written in Python. They only make manifests, which are checked as any others are."""
