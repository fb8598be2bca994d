"""A FineTuneJob's spec. Each field's docstring is what `kubectl explain` shows for it, so it must stand alone."""

from finetune_api.spec.job import JobSpec

__all__ = ["JobSpec"]
