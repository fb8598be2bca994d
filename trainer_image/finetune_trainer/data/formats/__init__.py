"""From raw rows, in other tools' layouts, to `examples`. Start at `example_reader`. It may import readers."""
