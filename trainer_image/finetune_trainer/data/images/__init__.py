"""Fetches, checks and stores the examples' images, and processes them for a model. It may import formats."""
