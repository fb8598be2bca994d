"""A job's life, as the pure function in `decide`. It may import `backends` and `planning`, and does no I/O.

`stages` has the steps of that life. `workloads` starts, follows and removes each stage's pods, `scheduling` knows why
they wait, and `failures` what follows when they end. `schedule` says when a finished job begins again, and
`following` moves its servers.
"""
