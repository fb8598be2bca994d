"""A job's status, and the pods' reports that fill it. It may import `spec` and `catalog`."""
