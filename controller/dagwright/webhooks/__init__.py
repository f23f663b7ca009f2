"""Receives the events that are posted to the webhooks of Pipelines, in a process of its own."""
