"""The CRD and the JSON Schema, generated from `spec` and `status`, and a spec's faults in the user's terms."""
