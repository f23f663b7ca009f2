"""Serves the dashboard, which keeps no state and acts with the rights of whoever is looking."""
