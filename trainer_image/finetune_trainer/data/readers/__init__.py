"""From a source's URI to raw rows, for each kind of file. Start at `sources`. It imports no later step of data."""
