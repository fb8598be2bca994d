"""Merges an adapter into its base model, without holding the model in memory."""
