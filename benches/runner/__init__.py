"""Runs the benchmarks and writes their report. What is timed is in the folder of each language."""
