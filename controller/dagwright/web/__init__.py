"""The dashboard. It keeps no state, and acts with the rights of whoever is looking."""
