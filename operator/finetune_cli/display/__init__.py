"""Text for a terminal, in which whatever comes from a pod or a model is made harmless. It imports no other folder."""
