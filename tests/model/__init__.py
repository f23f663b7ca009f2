"""Plays random histories against the engine, and judges them by a model that shares no code with it."""
