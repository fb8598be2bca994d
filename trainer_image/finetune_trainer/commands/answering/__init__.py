"""`finetune evaluate` and `finetune predict`: a run's model, or a served one, answers the rows of a file."""
