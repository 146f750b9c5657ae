"""Algorithms that know only a log density."""
