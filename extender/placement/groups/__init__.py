"""Plans for whole pod groups, counted on real cards."""
