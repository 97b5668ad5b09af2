"""The backbones that have a short name. To add one, add a line to `BACKBONES`."""

from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class BackboneConfig:
    pretrained: str  # the timm name, as `architecture.tag`
    stages: tuple[int, ...] = ()  # stages to pool and concatenate; () selects the model's output
    int8_safe: bool = False  # measured on real views: see docs/backbones.md
    rate_factor: float | None = None  # overrides the default `backbone_rate_factor` of fine-tuning
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    repository: str = ""  # on the Hugging Face hub. Default: timm/`pretrained`
    projection_width: int = 0  # this and `text_model` are as in `Backbone`
    text_model: str = ""

    @property
    def architecture(self) -> str:
        return self.pretrained.partition(".")[0]


_create_clip_config = partial(
    BackboneConfig,
    mean=(0.48145466, 0.4578275, 0.40821073),
    std=(0.26862954, 0.26130258, 0.27577711),
    projection_width=512,
)


def _create_openai_config(patch_size: int) -> BackboneConfig:
    """OpenAI's weights were trained with QuickGELU, which both libraries' plain names lack."""
    return _create_clip_config(
        f"vit_base_patch{patch_size}_clip_quickgelu_224.openai",
        repository=f"timm/vit_base_patch{patch_size}_clip_224.openai",
        text_model=f"ViT-B-{patch_size}-quickgelu",
    )


_DINOV2 = "vit_small_patch14_dinov2.lvd142m"
DEFAULT_CLIP = "clip-laion"  # recognises untextured renders far better than OpenAI's weights

BACKBONES = {
    "resnet50": BackboneConfig("resnet50.tv_in1k", int8_safe=True),
    "resnet50-stage3": BackboneConfig("resnet50.tv_in1k", stages=(3,), int8_safe=True),
    "resnet18": BackboneConfig("resnet18.a1_in1k", rate_factor=1.0),
    "vgg19": BackboneConfig("vgg19.tv_in1k"),
    "dinov2": BackboneConfig(_DINOV2, int8_safe=True),
    "dinov2-multi": BackboneConfig(_DINOV2, stages=(5, 8, 11), int8_safe=True),
    "clip": _create_openai_config(32),
    "clip-b16": _create_openai_config(16),
    "clip-laion": _create_clip_config(
        "vit_base_patch32_clip_224.laion2b",
        repository="laion/CLIP-ViT-B-32-laion2B-s34B-b79K",
        text_model="ViT-B-32",
    ),
}
