"""LoRA: its configuration, its targets and its first weights. Of the other folders it imports only loading."""
