"""A cluster of one node on which containers really run, in private namespaces."""
