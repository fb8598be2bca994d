"""One module for each command: its options, and what it prints. It may import every other folder.

A command imports `cluster` and `doctor` only when it runs, since the Kubernetes client takes a second to load.
"""
