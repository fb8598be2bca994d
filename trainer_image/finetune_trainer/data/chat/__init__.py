"""From an example to its text and the spans that are learned. Start at `rendering`. It may import formats."""
