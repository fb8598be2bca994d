from finetune_api.spec.job import JobSpec

__all__ = ["JobSpec"]
