"""Implements `cache_page`."""
