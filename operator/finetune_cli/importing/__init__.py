"""`finetune import`: another tool's config becomes a manifest, with a note for each setting that is not carried over.

`invocation` reads what the user ran, a module of `tools` converts its settings with `sections`, and `manifest`
validates the draft. It may import the command's `manifest` and `display`.
"""
