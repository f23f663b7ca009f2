"""Turns a Pipeline's spec into a checked definition that runs can pin."""
