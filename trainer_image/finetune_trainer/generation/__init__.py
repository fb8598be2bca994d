"""Generating, for samples, `finetune chat`, evaluation and GRPO.

prompts.py makes a question's tokens, generator.py an answer's tokens, and answers.py reads those. chat.py does all
three for plain turns, as prompting.py says that the model is prompted. It may import models and data, and knows
nothing of the training loop or of other ranks.
"""
