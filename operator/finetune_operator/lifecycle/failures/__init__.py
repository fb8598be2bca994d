"""How a workload ended, and what follows. It may import `stages` and `scheduling`."""
