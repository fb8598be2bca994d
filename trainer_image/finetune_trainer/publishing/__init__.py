"""The publish pod's program: it scores a finished run and, if the gate holds, merges it and moves its alias.

It then pushes and registers it. It may import any of the trainer's parts, but no other program.
"""
