"""Holds one module for each group of pages."""
