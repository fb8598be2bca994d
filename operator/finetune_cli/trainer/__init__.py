"""Starts the trainer on this machine, and reads its replies wherever it ran. It may import `display`."""
