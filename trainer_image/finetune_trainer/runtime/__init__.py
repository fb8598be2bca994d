"""What every process of a pod needs: the channel to the agent, safe writes, and secrets kept out of text.

It imports nothing else of the trainer, and no torch.
"""
