"""Questions put to a model without sampling it."""
