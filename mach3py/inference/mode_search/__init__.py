"""Finds the modes of a log density and the mass of each."""
