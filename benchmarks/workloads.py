"""What is timed. The targets are set on the core workloads; the others guard against tuning to those."""

from typing import NamedTuple


class Workload(NamedTuple):
    model: str  # a key of models.MODELS
    batch: int
    core: bool = True

    def __str__(self) -> str:
        return f"{self.model}:{self.batch}"


WORKLOADS = [
    Workload("resnet50", 1),
    Workload("resnet50", 8),
    Workload("mobilenet_v2", 1),
    Workload("mobilenet_v2", 8),
    Workload("xception", 1),
    Workload("lstm", 1),
    Workload("lstm", 32),
    Workload("small_cnn", 1),
    Workload("small_cnn", 256),
    Workload("mlp", 1024),
    Workload("unet", 1, core=False),
    Workload("transformer", 8, core=False),
    Workload("dilated", 4, core=False),
]
