"""Parses, checks and renders templates."""
