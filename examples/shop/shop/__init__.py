"""The tasks of the shop pipeline."""
