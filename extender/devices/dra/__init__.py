"""Dynamic Resource Allocation. The allocator in kube-scheduler picks the devices, and we predict it."""
