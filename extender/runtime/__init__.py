"""The asynchronous layer: it feeds the engine from the cluster, and carries its effects out."""
