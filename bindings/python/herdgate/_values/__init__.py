"""Encodes, decodes and copies values."""
