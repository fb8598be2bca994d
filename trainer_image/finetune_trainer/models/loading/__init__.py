"""Builds a model and its tokenizer from their files. It imports none of the other folders of models."""
