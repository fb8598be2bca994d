"""A pod's first process: it starts the work in child processes, passes their logs on, and reports how it ended.

`running` sets it up, `roles` has what each kind of pod does, and `supervisor` watches the children. It imports no
torch, so that it starts at once and outlives any failure of theirs.
"""
