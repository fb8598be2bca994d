"""Each tool's own names and defaults. A tool offers `convert` and `LEFTOVERS`, and may import `sections`."""
