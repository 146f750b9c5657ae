"""Expressions of parameters and event columns, compiled to tapes for one interpreter."""
