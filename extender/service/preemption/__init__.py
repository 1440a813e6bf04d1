"""Choosing victims, evicting them, and keeping the room that they leave."""
