"""Choosing whom to evict for a job, under one of several policies."""
