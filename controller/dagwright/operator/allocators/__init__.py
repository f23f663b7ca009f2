"""Hands out the slots that runs compete for."""
