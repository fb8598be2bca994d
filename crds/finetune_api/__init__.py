"""What the operator, the command and the trainer share. It imports none of them, and no Kubernetes client."""

VERSION = "0.2.0"
GROUP = "finetune.dev"
API_VERSION = f"{GROUP}/v1alpha1"
KIND = "FineTuneJob"
PLURAL = "finetunejobs"
