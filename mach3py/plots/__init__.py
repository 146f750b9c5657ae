"""Draws results; computes none."""
