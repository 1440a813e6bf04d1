"""Counts the nodes that the waiting pods need, and words them as pods that an autoscaler acts on."""
