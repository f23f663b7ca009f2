"""Brings each kind of resource in line with what the engine decides."""
