"""Bounds on input, each well above real use."""

MAX_CARDS_PER_NODE = 64
MAX_GPU_CONTAINERS = 64
MAX_GROUP_SIZE = 10_000
MAX_BODY_BYTES = 256 * 2**20
# HAMi keeps card amounts in 32 bits, and so do the ledger's columns.
MAX_CARD_AMOUNT = 2**31 - 1
