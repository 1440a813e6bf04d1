"""Waiting: the order of the jobs, who gets freed room, and who gets a reservation."""
