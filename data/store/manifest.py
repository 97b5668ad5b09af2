"""The schema of `manifest.json`. docs/workspace.md describes each stored key."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from ..files import hash_json

if TYPE_CHECKING:
    import numpy as np

type Kind = Literal["views", "backbones", "features", "models"]

STAGE_BY_KIND: dict[Kind, str] = {
    "views": "render",
    "backbones": "finetune",
    "features": "extract",
    "models": "train",
}
STORED_KEYS = {
    "created": "made",
    "directory": "folder",
    "failures": "failed",
    "metadata": "about",
    "shape_count": "shapes",
}


class Record(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: STORED_KEYS.get(name, name),
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,
        extra="allow",
    )

    def to_json(self) -> dict[str, Any]:
        """Omit fields that were never set, so that a new field changes no existing hash."""
        return self.model_dump(mode="json", exclude_unset=True)

    def compute_hash(self) -> str:
        return hash_json(self.to_json())

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class ViewRecipe(Record):
    """All that determines a mesh's views. It also holds the other fields of `RenderOptions`."""

    version: int
    driver: str  # "raster", the OpenGL driver, or "images" for pre-rendered views
    cameras: list[list[float]]
    size: int
    colour: bool
    rotate: str
    align: bool
    maps: bool = False  # if set, a row is (V, 4, H, W): each view, then its three maps

    def select_shaded_views(self, views: "np.ndarray") -> "np.ndarray":
        """Drop any maps from `views`, which may have leading axes."""
        return views[..., 0, :, :] if self.maps else views

    def select_shaded_features(self, features: "np.ndarray") -> "np.ndarray":
        """Drop the features of any maps from the last axis of `features`."""
        return features[..., : features.shape[-1] // 4] if self.maps else features


class FeatureRecipe(Record):
    """All that determines a shape's features. It also holds the rest of the engine's identity."""

    stage_version: int
    view_recipe: str
    hardware: str
    device: str
    precision: str


class ViewOptions(Record):
    recipe: ViewRecipe
    protocol: str
    variant: str
    up: str
    up_given: bool = False
    shapes: str  # a hash of the shape table and of the failed shapes


class FeatureOptions(Record):
    views: str
    recipe: FeatureRecipe


class TrainingOptions(Record):
    version: int
    head_code: str
    settings: dict[str, Any]
    seed: int
    label: str
    refit: bool
    device: str
    hardware: str
    threads: int
    libraries: dict[str, str]
    features: str | None = None
    views: str | None = None  # this and the following are set if a backbone is trained
    backbone: dict[str, Any] | None = None
    freeze: int = 0


type Options = ViewOptions | FeatureOptions | TrainingOptions


class Step(Record):
    kind: Kind
    id: str
    command: str
    summary: str


class Failure(Record):
    id: str
    error: str


class BackboneReference(Record):
    name: str  # a value of `--backbone`
    directory: str | None  # relative to the workspace; None for a backbone of the registry
    identity: dict[str, Any]


class Metadata(Record):
    """Provenance that an artifact inherits from its upstream artifact. It is not in the id."""

    dataset: str
    source: str
    labels: dict[str, Any] = {}  # the fields of `LabelFile`
    protocol: str
    variant: str
    up: str
    up_given: bool
    recipe: ViewRecipe
    missing_test: int = 0
    steps: list[Step] = []
    backbone: BackboneReference | None = None
    precision: str | None = None
    engine_device: str = "cpu"
    engine: str = "openvino"  # it matters only in int8, where the engines' features differ
    head: str = ""


class Scores(Record):
    metrics: dict[str, float] = {}  # on the test split, or cross-validated if `fold_count` > 0
    validation: dict[str, float] = {}
    test_count: int = 0
    validation_count: int = 0
    fold_count: int = 0


class Manifest(Scores):
    kind: Kind
    id: Annotated[str, Field(pattern="^[0-9a-f]{12}$")]  # it names output files
    options: Options  # everything that `id` is a hash of
    upstream: str | None
    metadata: Metadata
    shape_count: int
    failures: list[Failure]
    device: str  # the renderer or the hardware
    versions: dict[str, str]
    created: str = ""
    digest: str = ""
    files: dict[str, str] = {}
    fidelity: float = 1.0
    classes: list[str] = []
    history: list[dict[str, Any]] = []

    @property
    def training(self) -> TrainingOptions | None:
        return self.options if isinstance(self.options, TrainingOptions) else None

    @property
    def recipe(self) -> ViewRecipe | FeatureRecipe | None:
        """The recipe of the rows that views or features are built from."""
        return None if isinstance(self.options, TrainingOptions) else self.options.recipe


def compute_artifact_id(kind: Kind, options: Options) -> str:
    return hash_json([kind, options.to_json()])[:12]
