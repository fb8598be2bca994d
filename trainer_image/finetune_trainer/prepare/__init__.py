"""The program that checks a job on a CPU and writes its run folder. Start at `folder`. It imports no other program."""
