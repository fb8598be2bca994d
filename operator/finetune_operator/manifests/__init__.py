"""Builds a workload's Kubernetes objects from a Blueprint, with no I/O. It may import `backends` and `planning`."""
