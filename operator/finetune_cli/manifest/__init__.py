"""Reads and validates a file of FineTuneJobs as kubectl and the API server would. It may import `display`."""
