"""Gives a tuned model the form that servers and the Hub take: its configs, tokenizer, Modelfile and model card.

It also writes it as GGUF, and pushes it as an image. Training, publishing and prepare's trial all use it.
It may import generation and what lies below that.
"""
