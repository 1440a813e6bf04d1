"""Offline runs of the placement code on traces and dumps."""
