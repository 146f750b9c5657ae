"""MaCh3's configs, translated into ours."""
