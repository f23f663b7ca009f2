"""Implements the built-in kinds. Each is a module with a function `run`, which is called like a python task's."""
