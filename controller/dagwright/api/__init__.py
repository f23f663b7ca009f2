"""Defines the resources as pydantic models, the one source of validation, the CRDs and the field reference."""
