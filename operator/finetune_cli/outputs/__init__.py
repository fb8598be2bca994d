"""Reaches stored runs for `runs`, `promote` and `chat`: on this machine if it can, and else through a pod.

It may import `cluster` and below.
"""
