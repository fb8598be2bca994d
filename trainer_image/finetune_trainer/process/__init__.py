"""The frame around each child of the agent, and the reasons for its failures. It imports no program."""
