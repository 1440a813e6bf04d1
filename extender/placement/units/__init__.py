"""The fit rule for cards that are given out in fixed units: MIG instances, and a stock node's devices."""
