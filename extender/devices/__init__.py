"""Sources of cards: how each registers them, is asked for them and records them."""
