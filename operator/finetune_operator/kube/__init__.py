"""The API server in plain JSON, for the operator and the command. Only this folder imports the Kubernetes client."""
