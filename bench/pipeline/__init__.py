"""Benchmarks of the daily pipeline: reading, serving, and how both grow."""
