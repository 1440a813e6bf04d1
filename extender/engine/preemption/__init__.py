"""Choosing victims, and reserving the cards that they leave."""
