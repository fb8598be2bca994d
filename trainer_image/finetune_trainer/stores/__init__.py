"""The places that keep files, each behind the one interface in base.py, and the Hugging Face Hub.

A remote store is a module with a `STORE`, and a line in `STORES` of finetune_api/spec/uris.py. Nothing here knows what
a run folder holds. It may import only patches and runtime.
"""
