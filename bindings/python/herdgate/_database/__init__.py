"""Holds what the Django and SQLAlchemy layers share for following transactions."""
