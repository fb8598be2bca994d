"""A row's way from the user's files to token ids: readers -> formats -> images and chat -> tokens.

Each step imports only earlier ones. `schedule` and `micro_batches` then deal the prepared rows to steps and devices.
Throughout, `where` names a row and `subject` a file, in the words that begin an error about it.
"""
