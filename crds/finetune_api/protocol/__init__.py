"""What the operator, the pods and the command tell each other. It may import `spec` and `status`.

`job_file` and `labels` are how a pod learns of its job. `requests` and `replies` are how a command uses the trainer.
"""
