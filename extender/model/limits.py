"""Bounds on input, each well above real use."""

MAX_CARDS_PER_NODE = 64
MAX_GPU_CONTAINERS = 64
MAX_GROUP_SIZE = 10_000
MAX_BODY_BYTES = 256 * 2**20
# The API server takes objects of up to 3 MiB, and an admission review may hold two.
MAX_REVIEW_BYTES = 8 * 2**20
# Decoded, these parts of a call take many times their size.
MAX_POD_BYTES = 4 * 2**20
MAX_NAMES_BYTES = 8 * 2**20
MAX_OFFERED_NODES = 100_000
# Always accepted. Counting levels would cost a pass over each body, so deeper JSON is refused only
# where a library's own guard ends: from 255 levels in orjson, at the recursion limit in msgspec.
SAFE_NESTING = 200
# HAMi keeps card amounts in 32 bits, and so do the ledger's columns.
MAX_CARD_AMOUNT = 2**31 - 1
