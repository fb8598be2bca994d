"""How a run is laid on its hardware, and retried. Pure, and shared with the command; it knows no job's objects.

`options` lists the choices, `memory` and `speed` price each, and `plan` takes the fastest that fits.
"""
