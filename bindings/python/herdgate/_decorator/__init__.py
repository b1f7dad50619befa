"""Implements `@cache.cached`."""
