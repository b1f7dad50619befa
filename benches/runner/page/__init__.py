"""Writes the benchmarks page and the README's figures."""
