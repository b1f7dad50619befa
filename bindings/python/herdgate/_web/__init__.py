"""Holds what the Django and FastAPI layers share for caching responses."""
