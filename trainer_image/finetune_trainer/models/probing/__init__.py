"""Learns about a model from its skeleton or a small copy, without training it. It imports no other folder here."""
