"""HTTP routes and their wire formats."""
