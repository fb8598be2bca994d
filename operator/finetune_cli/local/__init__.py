"""Runs a manifest's job on this machine, for `run`, `plan` and `data`. It may import `trainer` and below."""
