"""Local maximization of a log density."""
