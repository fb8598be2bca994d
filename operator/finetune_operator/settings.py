"""What the admin sets through the chart."""

from finetune_api import VERSION
from finetune_api.accelerators import ACCELERATORS, AcceleratorName
from finetune_api.base import Document


class Settings(Document):
    image_registry: str = "localhost"
    trainer_images: dict[AcceleratorName, str] = {}
    hub_endpoint: str | None = None
    fs_group: int | None = 65532

    def trainer_image(self, accelerator: AcceleratorName) -> str:
        variant = ACCELERATORS[accelerator].image_variant
        return self.trainer_images.get(accelerator) or f"{self.image_registry}/finetune-trainer:{VERSION}-{variant}"
