"""Node autoscalers and their cloud, for the scenes of `make autoscaler-test`."""
