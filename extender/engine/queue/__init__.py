"""Waiting: who gets freed room, and what is reserved, moved or reclaimed for those who get none."""
