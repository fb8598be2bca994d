"""The program that has the base, the tuned model and the alias's run answer the held-out rows, after training.

attempt.py reads top to bottom. Nothing is scored here, so that no device waits for a judge. It may import loop,
generation and what lies below them.
"""
