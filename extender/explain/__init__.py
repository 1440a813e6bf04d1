"""Answers about the ledger for people and monitors. Nothing here books or writes."""
