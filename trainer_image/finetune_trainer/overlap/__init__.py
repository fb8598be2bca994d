"""Which rows are copies of each other, and which ones a model has trained on. An honest split is built on both.

It may import generation and what lies below it.
"""
