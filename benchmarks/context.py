"""The options of a benchmark run, and the inputs that its jobs share."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

from harness import run_command
from inputs import list_meshes, write_parts

from mvpipe.pipeline.sampling import sample_evenly

GENERATED_SHAPE_COUNT = 400


@dataclass(frozen=True)
class BenchmarkContext:
    """Hashable, so that a function under `functools.cache` runs once per benchmark run."""

    scratch_directory: Path
    dataset: Path | None = None
    parts: Path | None = None
    workspace: Path | None = None
    weights: Path | None = None
    preset: str = "fast"
    fraction: float = 1.0

    @cached_property
    def dataset_directory(self) -> Path:
        return self.dataset or self.generate_parts(GENERATED_SHAPE_COUNT)

    @cached_property
    def mesh_paths(self) -> list[Path]:
        return list_meshes(self.dataset_directory)

    def scale_count(self, count: int, minimum: int = 2) -> int:
        return max(minimum, round(count * self.fraction))

    def create_directory(self, name: str) -> Path:
        """Return a new, empty directory, so that no timing reads an earlier result."""
        return Path(mkdtemp(prefix=f"{name}-", dir=self.scratch_directory))

    def generate_parts(self, count: int) -> Path:
        return write_parts(self.create_directory("parts"), self.scale_count(count, minimum=40))

    def copy_sample(self, count: int, minimum: int = 2) -> Path:
        """Return a dataset of evenly spaced shapes, in the same layout."""
        paths = sample_evenly(self.mesh_paths, self.scale_count(count, minimum))
        return self.copy_meshes(paths, self.dataset_directory)

    def copy_meshes(self, paths: list[Path], root: Path) -> Path:
        """Copy `paths` to a new directory, at their locations relative to `root`."""
        directory = self.create_directory("sample")
        for path in paths:
            destination = directory / path.relative_to(root)
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, destination)
        return directory

    def warm_caches(self, command: str, *options: object, mesh_path: Path | None = None) -> None:
        """Run `command` on one unlabelled mesh, to download and compile what it needs."""
        path = mesh_path or self.mesh_paths[0]
        dataset = self.copy_meshes([path], path.parent)
        run_command(command, dataset, *options, workspace=self.create_directory("warm-up"))
