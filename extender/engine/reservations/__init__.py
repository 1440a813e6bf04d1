"""Cards that are kept for pods which cannot take them yet: one store, and a module for each purpose."""
