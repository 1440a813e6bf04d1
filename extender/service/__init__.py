"""The asynchronous flows that own the ledger."""
