"""Pod groups, from their first member to their last bind."""
