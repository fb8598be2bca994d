"""Starts, follows and removes the pods of whichever stage a job is in. It may import `stages` and `scheduling`."""
