"""Watched tables: a shop's day beside django-cachalot and django-cacheops, and the cost on a query."""
