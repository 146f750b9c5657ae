"""Three-flavour oscillation probabilities and their derivatives."""
