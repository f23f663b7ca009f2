"""Reads Pipelines from files, and finds what is wrong with them."""
