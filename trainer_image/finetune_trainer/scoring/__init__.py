"""Scores answers and decides the gate, with no device. Start at `run_scores`. It may import run and what is below."""
