"""Watches the tables that `"watch"` names in `CACHES`, so that their writes end what was read from them."""
