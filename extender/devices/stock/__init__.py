"""NVIDIA's own device plugin. The kubelet picks the devices, so they can only be counted."""
