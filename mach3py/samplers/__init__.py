"""Samplers and mode finding. They know a log density, and nothing of neutrinos."""
