"""Scenarios for hundreds of members. A member is a cache with its own connections."""
