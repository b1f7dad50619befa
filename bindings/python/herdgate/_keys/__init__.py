"""Makes keys and tags from templates, ids and arguments."""
