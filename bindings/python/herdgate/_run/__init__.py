"""Runs the steps of a call: waits, and runs fetchers, on threads, event loops and greenlets."""
