"""Takes a job's sources through `data` into its token files. Start at `preparation`. It imports nothing above."""
