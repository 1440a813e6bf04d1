"""A service that writes nothing, and compares its choices with what happens."""
