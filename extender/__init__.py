"""cardledger's import package. Every module is internal; the command and the routes are the interface."""
