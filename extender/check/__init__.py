"""What would go wrong, or change, if cardledger took over a cluster now. It only reads."""
