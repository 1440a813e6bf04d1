"""`make bench`: each speed target as a ratio within one run."""
