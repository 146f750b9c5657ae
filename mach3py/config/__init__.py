"""From YAML to validated, immutable specs."""
