"""Extracting the features that are not cached, from views that may still be rendering."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path

import numpy as np

from ...data.errors import MvpipeError
from ...data.store.artifact import Artifact
from ...data.store.features import FEATURES_FILE, write_features
from ...data.store.manifest import FeatureOptions, FeatureRecipe, ViewRecipe
from ...data.store.outputs import save_outputs
from ...data.store.rows import RowEntry, RowIndex
from ...data.store.shards import open_hdf5
from ...data.store.views import Views
from ...features import MIN_FIDELITY, create_engine_spec, is_prepared
from ...features.spec import select_int8_engine
from ...models.retrieval import compute_mean_descriptors
from ..artifacts.backbones import ResolvedBackbone
from ..config import ExtractConfig
from ..context import Context
from ..execution.executor import Priority, Task
from ..lineage import build_manifest, explain_rerun, get_inherited_fields
from ..progress import ProgressBar, logger
from ..results import StageResult
from ..sampling import sample_evenly
from .tasks import FIDELITY_VIEW_COUNT, Entries, check_fidelity, extract_shards, prepare_backbone

VERSION = 1  # increment with any change to calibration or rounding
SHARDS_PER_GPU_TASK = 24  # a task's first read and last write do not overlap its computation


class ExtractionJob:
    """Construct it, optionally call `submit_after_rendering`, then call `publish_result`."""

    def __init__(
        self, context: Context, config: ExtractConfig, backbone: ResolvedBackbone, views: ViewRecipe
    ) -> None:
        self._workspace, self._executor = context
        self._config, self._backbone = config, backbone
        self._executor.cluster.require_path(str(backbone.backbone.directory))
        self.spec = create_engine_spec(
            backbone.backbone,
            size=views.size,
            colour=views.colour,
            external_views=views.driver == "images",
            device=self._executor.device,
            precision=config.precision,
            int8_engine=select_int8_engine(self._executor.hardware),
        )
        self.recipe = FeatureRecipe(
            stage_version=VERSION,
            hardware=self._executor.hardware,
            view_recipe=views.compute_hash(),
            **self.spec.identity,
        )
        self._shards_per_task = 1 if self.spec.device == "cpu" else SHARDS_PER_GPU_TASK
        self._preparation: list[Task] | None = None
        self._tasks: list[Task] = []
        self._computed_count = self._submitted_count = 0
        self._progress = ProgressBar("extract")

    def submit_preparation(self) -> list[Task]:
        """Submit, once, the task that compiles or loads the backbone, if one is needed."""
        spec = self.spec
        if self._preparation is None:
            self._preparation = []
            if not (is_ready := is_prepared(spec)):
                logger.info(f"Compiling {spec.backbone.name} in {spec.precision}, once.")
            if spec.device != "cpu" or not is_ready:
                name, priority = f"preparation of {spec.backbone.name}", Priority.HIGH
                self._preparation.append(
                    self._executor.submit(
                        name, prepare_backbone, spec, uses_device=True, priority=priority
                    )
                )
        return self._preparation

    def submit_after_rendering(self, render_tasks: Mapping[Task, list[str]]) -> None:
        """Submit the extraction of each render task's keys as a dependent of that task."""
        for group in batched(render_tasks, self._shards_per_task):
            keys = {key for task in group for key in render_tasks[task]}
            cached_keys = {key for key in keys if key in self._index.entries}
            if keys != cached_keys:
                name = f"extraction after the {group[0].call.name}"
                self._submit_task(name, [], cached_keys, group)
                self._submitted_count += len(keys - cached_keys)

    def publish_result(self, source: Artifact, start_time: float) -> StageResult:
        """Compute and publish the features of the views `source`, unless they are cached."""
        workspace, spec = self._workspace, self.spec
        config = self._config.convert_to(
            ExtractConfig, views=source.id, backbone=self._backbone.name
        )
        metadata = self._backbone.extend_metadata(source.metadata)
        manifest = build_manifest(
            "features",
            FeatureOptions(views=source.id, recipe=self.recipe),
            metadata.replace(
                precision=spec.precision, engine_device=spec.device, engine=spec.engine
            ),
            config.format_command(),
            f"{spec.backbone.name}, {spec.precision}",
            device=self.recipe.hardware,
            **get_inherited_fields(source),
        )
        if cached := workspace.get_cached(manifest):
            self._require_fidelity(cached.manifest.fidelity)
        else:
            explain_rerun(workspace, "features", manifest.options.to_json())
            manifest.fidelity = self._compute_rows(Views(source))
            entries = [self._index.entries[key] for key in source.table.keys]
            manifest.digest = source.table.compute_digest([e.metadata["checksum"] for e in entries])
            with workspace.publish_artifact(manifest) as directory:
                _write_files(directory, source, entries)
        artifact = cached or workspace.find_artifact(manifest.id, "features")
        workspace.set_latest("features", artifact.id)
        return StageResult.from_artifact(
            artifact, start_time, cached=bool(cached), computed=self._computed_count
        )

    @cached_property
    def _index(self) -> RowIndex:
        return RowIndex(self._workspace.get_rows_directory("features", self.recipe))

    def _compute_rows(self, views: Views) -> float:
        """Return the fidelity."""
        entries = dict(zip(views.table.keys, views.entries.values(), strict=True))
        ids = dict(zip(views.table.keys, views.table.ids, strict=True))
        fidelity_task = None
        if self.spec.precision != "fp32":
            fidelity_task = self._executor.submit(
                "fidelity check",
                check_fidelity,
                self.spec,
                sample_evenly(list(entries.values()), FIDELITY_VIEW_COUNT),
                after=self.submit_preparation(),
                uses_device=True,
                priority=Priority.HIGH,
                on_result=self._require_fidelity,
            )
        with self._progress:
            self._executor.wait_for(self._tasks)
            if keys := [key for key in entries if key not in self._index.entries]:
                self._submitted_count = self._computed_count + len(keys)
                shards = self._executor.split_into_shards(keys, taper=self.spec.device == "cpu")
                for group in batched(shards, self._shards_per_task):
                    name = f"extraction of {ids[group[0][0]]} to {ids[group[-1][-1]]}"
                    self._submit_task(
                        name, [{key: entries[key] for key in shard} for shard in group]
                    )
            self._executor.wait_for([*self._tasks, *filter(None, [fidelity_task])])
        self._executor.cluster.terminate_idle_processes("extract")
        return fidelity_task.result if fidelity_task else 1.0

    def _submit_task(
        self,
        name: str,
        shards: Sequence[Entries],
        cached_keys: set[str] | frozenset[str] = frozenset(),
        render_tasks: Sequence[Task] = (),
    ) -> None:
        """On a CPU, rendering goes first: overlap would gain nothing and blur each stage's time."""
        task = self._executor.submit(
            name,
            extract_shards,
            *(self.spec, self._index.directory, shards, cached_keys),
            after=[*self.submit_preparation(), *render_tasks],
            uses_device=True,
            priority=Priority.HIGH if self.spec.device == "cuda" else Priority.LOW,
            on_result=self._add_entries,
        )
        self._tasks.append(task)

    def _add_entries(self, entries: dict[str, RowEntry]) -> None:
        self._index.add_entries(entries)
        self._computed_count += len(entries)
        self._progress.set_progress(self._computed_count, self._submitted_count)

    def _require_fidelity(self, cosine: float) -> None:
        if cosine < MIN_FIDELITY:
            message = (
                f"In {self.spec.precision}, the features of these views have a cosine of "
                f"{cosine:.3f} to those in fp32, which is under {MIN_FIDELITY}."
            )
            if self._config.precision == "auto":
                raise MvpipeError(f"{message} Use --precision fp32.")
            logger.warning(message)


def _write_files(directory: Path, source: Artifact, entries: Sequence[RowEntry]) -> None:
    table = source.table
    table.save(directory)
    write_features(directory / FEATURES_FILE, table, entries, source.metadata.recipe.cameras)
    with open_hdf5(directory / FEATURES_FILE) as file:
        rows = np.flatnonzero(np.array(table.splits) != "test")
        descriptors, centre = compute_mean_descriptors(file["features"], centre_rows=rows)
    save_outputs(directory, descriptors=descriptors, centre=centre)
