"""The run folder: its format, which users keep, and every read and write of it, on a volume or in a bucket.

It may import stores and runtime, and no torch, since the agent uses it.
"""
