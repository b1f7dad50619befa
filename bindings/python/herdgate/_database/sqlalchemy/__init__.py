"""Watches tables for SQLAlchemy. `herdgate.sqlalchemy.watch` is the way in."""
