"""Parameters, samples and likelihood terms, joined into one posterior."""
