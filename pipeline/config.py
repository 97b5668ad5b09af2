"""The options of every command, each declared once with its type, default, range and help.

The command line, the Python signatures, the presets and the command that a manifest records all
derive from these classes. A class's docstring is the help of its command.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, field
from typing import Any, Literal

from .options import Config, option

PathLike = str | os.PathLike[str]
Axis = Literal["x", "y", "z"]
Settings = Mapping[str, Any]


class WorkspaceOptions(Config):
    workspace: PathLike | None = option(
        None, "Default: MVPIPE_WORKSPACE, or else ./mvpipe-work.", "DIRECTORY"
    )


class ClusterOptions(WorkspaceOptions):
    workers: int | None = option(None, "Concurrent tasks. Default: one per core.", "N", ge=1)
    scheduler: str | None = option(None, "Run on an existing Dask cluster.", "ADDRESS")


class DeviceOptions(ClusterOptions):
    device: Literal["auto", "cpu", "cuda", "mps"] = option("auto", "Where networks run.")


class TimeoutOption(Config):
    timeout: float = option(120.0, "A mesh that takes longer fails.", "SECONDS", gt=0)


class ToleranceOption(Config):
    tolerance: float = option(
        0.0, "Surfaces this many mm apart, beyond tessellation, are equal.", "LENGTH", ge=0, lt=1e9
    )


class UpOption(Config):
    up: Axis | None = option(None, "The meshes' up axis. Default: the format's or the dataset's.")


class StrictOption(Config):
    strict: bool = option(False, "Exit with status 1 if any mesh fails.")


class ForceOption(Config):
    force: bool = option(False, "Overwrite existing files.")


class ViewsOption(Config):
    views: str | None = option(None, "The views to read. Default: the latest.", "ID")


class FeaturesOption(Config):
    features: str | None = option(None, "The features to read. Default: the latest.", "ID")


class ModelOption(Config):
    model: PathLike | None = option(None, "A model or an export. Default: the latest.", "ID|PATH")


class InferenceOptions(TimeoutOption, ModelOption, WorkspaceOptions):
    trust_code: bool = option(False, "Run the head.py of a model from outside this workspace.")


class QueryOptions(UpOption, InferenceOptions):
    pass


class BackboneOption(Config):
    backbone: PathLike = option(
        "resnet50", "A built-in or timm name, a weights file, or the id of a finetune.", "NAME"
    )


class ExtractOptions(BackboneOption, DeviceOptions):
    precision: Literal["auto", "int8", "fp16", "fp32"] = option("auto", "Of the backbone.")


class LabelOption(Config):
    label: Literal["class", "subclass"] = option("class", "The label to learn.")


class FitOptions(LabelOption, DeviceOptions):
    seed: int = option(0, "The seed of the training.", "N")
    set: Settings | None = option(None, "A setting. An unknown key lists them all.", "KEY=VALUE")
    refit: bool = option(False, "Train on the validation shapes too.")
    freeze: int = option(0, "Do not train the backbone's first N stages. 1 is the stem.", "N", ge=0)


class HeadOption(Config):
    head: PathLike = option(
        "3dviewgraph",
        "maxpool, meanpool, 3dviewgraph, hrge, viewgcn, transformer, or FILE.py:Class.",
        "NAME",
    )


class HeadOptions(FitOptions, HeadOption):
    end_to_end: bool = option(False, "Train the backbone together with the head.")


class RenderConfig(StrictOption, TimeoutOption, UpOption, ClusterOptions):
    """Render each mesh of a dataset from every camera of a rig.

    DATASET is demo, ModelNet10, ModelNet40, a directory or a zip. View images are imported.
    """

    command = "render"
    examples = ("ModelNet40", "parts.zip --rig dodecahedron")

    dataset: PathLike = field(kw_only=False)
    rig: PathLike = option("ring12", "ringN, dodecahedron, or a file of directions.", "RIG")
    elevation: float = option(30.0, "The elevation of a ring's cameras.", "DEGREES")
    size: int = option(224, "The width and height of a view.", "PIXELS", ge=8, le=1024)
    framing: Literal["tight", "sphere"] = option("tight", "Fit each view, or the bounding sphere.")
    renderer: Literal["raster", "gl"] = option("raster", "The rasteriser, or pyrender on OpenGL.")
    colour: bool = option(False, "Show colours, materials and textures. Needs --renderer gl.")
    maps: bool = option(False, "Add a depth, an occlusion and an X-ray map to each view.")
    normals: Literal["flat", "smooth"] = option("flat", "How faces are shaded.")
    crease: float = option(30.0, "Sharper edges are not smoothed.", "DEGREES", ge=0, le=90)
    align: bool = option(False, "Rotate each mesh to its principal axes.")
    rotate: Literal["none", "up", "so3"] = option("none", "Rotate each mesh at random.")
    seed: int = option(0, "The seed of --rotate.", "N", ge=0)
    labels: PathLike | None = option(None, "A CSV of labels. Default: labels.csv.", "FILE")
    label_level: int | None = option(
        None, "The depth of the directories that are labels. Default: detected.", "N", ge=1
    )
    path_column: str | None = option(None, "The column of --labels that names the mesh.", "NAME")
    label_column: str | None = option(None, "The column that holds the label.", "NAME")
    split_column: str | None = option(None, "The column that holds train, val or test.", "NAME")
    group_column: str | None = option(None, "The column whose groups share a split.", "NAME")


class ExtractConfig(ViewsOption, ExtractOptions):
    """Run a backbone on every view, and store the features."""

    command = "extract"
    examples = ("--backbone resnet50",)


class FinetuneConfig(ViewsOption, BackboneOption, FitOptions):
    """Train a backbone to classify single views.

    The id of the result is a value for --backbone.
    """

    command = "finetune"
    examples = ("--backbone resnet18 --freeze 3",)


class TrainConfig(ViewsOption, HeadOptions, FeaturesOption):
    """Train a head on the features, and score it."""

    command = "train"
    examples = ("--head hrge --seed 1 --set epochs=20",)

    backbone: PathLike | None = option(None, "The backbone to train with --end-to-end.", "NAME")


class RunConfig(HeadOptions, ExtractOptions, RenderConfig):
    """Render, extract and train, with the options of all three.

    DATASET is demo, ModelNet10, ModelNet40, a directory or a zip. Options override the preset.
    """

    command = "run"
    examples = ("demo", "ModelNet10 --preset fast", "parts/ --preset parts --labels labels.csv")

    preset: PathLike | None = option(
        None, "fast, best, gpu, parts, 3dviewgraph, hrge, or a TOML file.", "NAME"
    )
    seed: int = option(0, "The seed of the training and of --rotate.", "N", ge=0)
    geometry: bool = option(
        False, "Measure and compare the meshes, so that search uses their size."
    )
    finetune: bool = option(False, "Fine-tune the backbone first, with --set finetune.KEY=VALUE.")


class GridConfig(LabelOption, FeaturesOption, DeviceOptions):
    """Compare heads and settings over several seeds, on validation.

    Separate heads, and the values of a setting, by commas. A setting applies to the heads that
    have it.
    """

    command = "grid"
    examples = ("--head 3dviewgraph,maxpool --set sigma=0,5,10 --markdown", "--test --latex")
    formats = ("json", "csv", "markdown", "latex")

    head: Sequence[str] | str = option(("3dviewgraph",), "The heads to compare.", "NAME,...")
    set: Settings | None = option(None, "A setting, and its values.", "KEY=VALUE,...")
    seeds: int = option(3, "The number of seeds of each combination.", "N", ge=1)
    test: bool = option(False, "Add the test scores. Use it once, for the final table.")


class EvaluateConfig(FeaturesOption, InferenceOptions):
    """Score the retrieval of a model or of features by a benchmark's protocol."""

    command = "evaluate"
    examples = ("", "--protocol shrec17")

    protocol: Literal["modelnet", "shrec17", "psb"] | None = option(None, "Default: the dataset's.")
    rerank_model: PathLike | None = option(None, "A sub-class model that re-ranks SHREC'17.", "ID")
    threshold: float | None = option(
        None, "Cut SHREC'17 lists here. Default: chosen on validation.", "DISTANCE", ge=0
    )


class PredictConfig(StrictOption, QueryOptions):
    """Label new meshes with a trained model.

    MESHES are files, directories or zips.
    """

    command = "predict"
    examples = ("bracket.stl incoming/", "--unlabelled --csv", "new/ --classes chair,table")
    formats = ("json", "csv", "markdown")

    meshes: Any = field(default=(), kw_only=False)
    unlabelled: bool = option(False, "Label the dataset's unlabelled shapes from their features.")
    classes: Sequence[str] | str = option((), "Choose among these, with no training.", "NAME,...")
    backbone: str | None = option(None, "The backbone of --classes. Default: clip-laion.", "NAME")


class LoadModelConfig(QueryOptions):
    """Load a model by its id, or from a directory that `export` wrote. Default: the latest."""

    model: PathLike | None = field(default=None, kw_only=False)


class SearchConfig(ForceOption, ToleranceOption, FeaturesOption, QueryOptions):
    """Find the shapes nearest to a mesh, a shape id, a text or a picture, or find duplicates."""

    command = "search"
    examples = ("bracket.stl -k 5 --html found.html", '--text "hex nut"', "--duplicates")
    formats = ("json", "csv", "markdown")

    queries: Any = field(default=(), kw_only=False)
    text: str | None = option(None, "Search for a description or a file name.", "TEXT")
    image: PathLike | None = option(None, "Search for a screenshot or a photo.", "FILE")
    k: int = option(10, "The number of results.", "N", ge=1)
    size_weight: float | None = option(
        None, "0 ranks by shape alone. Default: 2 after --preset parts, or 0.", "W", ge=0, le=1e6
    )
    min_size: float | None = option(None, "The least longest dimension, in mm.", "LENGTH", ge=0)
    max_size: float | None = option(None, "The greatest longest dimension, in mm.", "LENGTH", gt=0)
    filter: str | None = option(None, "Only shapes whose id or file name matches.", "GLOB")
    duplicates: bool = option(False, "List groups of files that hold the same part.")
    html: PathLike | None = option(None, "Also write a page of thumbnails.", "FILE")


class CompareConfig(ForceOption, ToleranceOption, TimeoutOption):
    """Align two meshes, and tell whether they are identical, scaled, mirrored or different."""

    command = "compare"
    function = "compare_meshes"
    examples = ("bracket.step bracket.stl", "old.stl new.stl --html changes.html")

    mesh_a: Any = field(kw_only=False)
    mesh_b: Any = field(kw_only=False)
    html: PathLike | None = option(None, "Also write a page that shows the differences.", "FILE")


class LabellingOptions(FeaturesOption, WorkspaceOptions):
    formats = ("json", "csv", "markdown")

    labels: PathLike | None = option(None, "A CSV of labels, in place of the stored ones.", "FILE")


class SuggestConfig(LabellingOptions):
    """List the unlabelled shapes that are most worth labelling next."""

    command = "suggest"
    function = "suggest_shapes"
    examples = ("", "-k 50 --csv")

    k: int = option(20, "The number of shapes.", "N", ge=1)


class AuditConfig(LabellingOptions):
    """List the labels that are probably wrong, the most doubtful first."""

    command = "audit"
    function = "audit_labels"
    examples = ("", "-k 50 --csv")

    k: int | None = option(None, "The number of rows. Default: all doubtful labels.", "N", ge=1)


class ServeConfig(WorkspaceOptions):
    """Browse, search and label the workspace's shapes in a web browser."""

    command = "serve"
    function = "serve_workspace"
    examples = ("", "--port 8080")

    port: int = option(0, "The port on the loopback address. 0: any free one.", "N", ge=0, le=65535)


class ReportConfig(ForceOption, WorkspaceOptions):
    """Write an HTML report on one model, on several, or on the views."""

    command = "report"
    examples = ("", "--model 3fa1 --model 90bc --to both.html")

    model: Sequence[PathLike] | PathLike = option((), "A model. Repeat it to compare.", "ID|PATH")
    views: str | None = option(None, "Report on these views instead of a model.", "ID")
    to: PathLike | None = option(None, "The output file. Default: in the workspace.", "PATH")


class ExportConfig(ForceOption, ViewsOption, FeaturesOption, ModelOption, WorkspaceOptions):
    """Write a model, views, descriptors or training curves for use elsewhere.

    WHAT is model (a directory for `predict --model`), views (PNG files), descriptors (a .npy file
    and a CSV of ids) or history (training curves, as a CSV and as TensorBoard events).
    """

    command = "export"
    examples = ("model --to my-model", "descriptors --to descriptors.npy", "history --to runs/a")

    what: str = field(kw_only=False)
    to: PathLike = option(MISSING, "The output path.", "PATH")
    backbone: str | None = option(None, "For history: a fine-tuned backbone.", "ID")


class StatusConfig(WorkspaceOptions):
    """Show the workspace as a tree, and mark what is stale or unfinished."""

    command = "status"


class VerifyConfig(ClusterOptions):
    """Verify every stored checksum, or recompute part of an artifact."""

    command = "verify"
    examples = ("", "--recompute 3fa1")

    recompute: str | None = option(None, "Recompute a sample of this artifact, and compare.", "ID")


class CleanConfig(WorkspaceOptions):
    """Remove stale views and features, and the artifacts named by IDS.

    A trained model or backbone is removed only if it is named, and keeps its upstream artifacts.
    """

    command = "clean"
    examples = ("", "3fa1 --yes")

    ids: Sequence[str] | str = field(default=(), kw_only=False)
    yes: bool = option(False, "Remove without asking.")


class DownloadConfig(Config):
    """Download datasets and backbones into the cache, for offline machines.

    NAMES are ModelNet10, ModelNet40 or backbones. The default is resnet50.
    """

    command = "download"
    examples = ("ModelNet40 resnet50 dinov2",)

    names: Sequence[str] | str = field(default=("resnet50",), kw_only=False)


COMMANDS: dict[str, type[Config]] = {
    config_class.command: config_class
    for config_class in (
        *(RunConfig, RenderConfig, ExtractConfig, FinetuneConfig, TrainConfig, GridConfig),
        *(EvaluateConfig, PredictConfig, SearchConfig, CompareConfig, SuggestConfig, AuditConfig),
        *(ServeConfig, ReportConfig, ExportConfig),
        *(StatusConfig, VerifyConfig, CleanConfig, DownloadConfig),
    )
}
