"""The model: how it is loaded, adapted, measured without weights, and transformed for speed.

It may import inputs, data, run, stores, patches and runtime, and knows no engine, device or training loop.
"""
