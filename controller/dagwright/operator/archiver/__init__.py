"""Copies logs and finished runs to the store and to Elasticsearch. Start at `archiver.py`."""
