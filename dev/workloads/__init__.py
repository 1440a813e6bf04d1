"""The controllers that make pods of workloads: stand-ins, and a way to run the real ones."""
