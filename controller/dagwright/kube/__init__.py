"""Provides an API client, a cache and a work queue for Kubernetes. They know nothing of pipelines."""
