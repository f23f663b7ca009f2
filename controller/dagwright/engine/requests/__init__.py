"""Carries out what people ask of a run."""
