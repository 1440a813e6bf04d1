"""The cardledger command."""
