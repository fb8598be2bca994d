"""The `finetune` command. `app` lists the commands; pyproject.toml has the order in which the folders import."""
