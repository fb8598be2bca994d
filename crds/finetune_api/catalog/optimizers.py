"""What the plan and the checkpoints must know of an optimizer, by its name in training.optimizer."""

# Their state is a number for each weight, so it can be split anew. Others keep blocks, factors or scales.
PORTABLE_OPTIMIZERS = ("adamw", "adamw_torch", "adamw_torch_fused", "sgd", "adagrad", "rmsprop")
