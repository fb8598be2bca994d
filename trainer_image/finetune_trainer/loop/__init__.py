"""What every method's training shares: a rank's start, the base trainer, its batches and its log-probabilities.

It may import generation, engines, devices and what lies below them, and knows no method.
"""
