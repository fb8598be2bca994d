"""`finetune doctor`: one module for each group of checks. It may import `manifest` and `display`."""
