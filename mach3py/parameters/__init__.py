"""The parameter tracker: names, bounds, priors and the penalty."""
