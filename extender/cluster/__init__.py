"""One interface to the cluster, with a Kubernetes and an embedded back end."""
