"""From examples to token ids and labels, and the files that hold them. It may import every earlier step of data."""
