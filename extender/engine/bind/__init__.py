"""The final check, and the hand-over of one GPU pod at a time to each node's device plugin."""
