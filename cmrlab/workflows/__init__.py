"""Whole jobs, from paths to tables."""
