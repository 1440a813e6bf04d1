"""Cards of which a container may have any share of the memory and cores."""
