"""What the commands do through the API server, with the user's own rights. It may import `trainer` and below."""
