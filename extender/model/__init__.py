"""Immutable values and the formats that they are read from."""
