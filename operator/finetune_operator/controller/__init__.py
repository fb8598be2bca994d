"""The operator's process: watches, a cache, a queue, and one pass over each job. It may import all the rest."""
