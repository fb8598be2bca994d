"""report.html, made from a run folder alone. The modules gather what it shows, and templates/ has the markup.

It may import run and scoring, and no torch, since the agent writes it.
"""
