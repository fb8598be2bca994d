"""The trainer's side of the `finetune` command: one handler for each request of finetune_api.protocol.requests.

It may import any other folder. `runs` and `logs` import no torch, so that they answer at once.
"""
