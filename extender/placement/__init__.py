"""Decisions: what fits, what is best, and who must leave."""
