"""The `pack` policy, which learns the workload and leaves the least GPU stranded."""
