"""The logarithm of the integral of a density, with its error. Nothing here knows of neutrinos."""
