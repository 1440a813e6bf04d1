"""Kinds of workload whose pods are placed as a group: one module for each."""
