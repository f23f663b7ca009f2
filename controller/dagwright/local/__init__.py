"""Runs the engine with local processes in place of pods."""
