"""Whole jobs made of the other layers: the demo and the examples."""
