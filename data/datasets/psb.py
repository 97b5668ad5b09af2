"""Reader for the Princeton Shape Benchmark."""

import re

from ..errors import MvpipeError
from ..source import Source
from .dataset import Dataset, Shape
from .listing import Listing
from .table import read_text

MODEL = re.compile(r"(?:^|/)m(\d+)(?:\.off)?$")


def read_psb(dataset: Dataset, listing: Listing) -> bool:
    """If `dataset` is PSB, label it with the base classification's leaves and return True."""
    class_files = {
        split: listing.files[min(names, key=lambda name: "v1/base/" not in name)]
        for split in ("train", "test")
        if (names := listing.find_metadata_files(f"{split}.cla"))
    }
    models = {match[1]: shape for shape in dataset.shapes if (match := MODEL.search(shape.id))}
    if not class_files or not models:
        if sum(f"/m{name}/m{name}." in f"/{shape.id}" for name, shape in models.items()) > 1:
            dataset.notes.append("If this is PSB, pass the parent of db/ and classification/.")
        return False
    shapes: dict[str, Shape] = {}
    for split, source in class_files.items():
        for number, label in read_class_file(source):
            name = str(number)
            if name in shapes:
                raise MvpipeError(f"{source.name} lists model {name} twice. Copy the file again.")
            path = f"db/{number // 100}/m{name}/m{name}.off"
            shape = models.get(name) or listing.make_missing_shape(path, source.name)
            shapes[name] = shape._replace(id=name, label=label, split=split, order=len(shapes))
    dataset.up, dataset.protocol = "y", "psb"
    dataset.notes.append("Princeton Shape Benchmark: train and test have different classes.")
    dataset.select_shapes(shapes.values())
    return True


def read_class_file(source: Source) -> list[tuple[int, str]]:
    """Return (model, class) pairs. Format: `PSB 1`, two counts, then `name parent count` + ids."""
    tokens = iter(read_text(source).split())
    format_error = MvpipeError(f"{source.name} is not a valid PSB class file. Copy it again.")
    models = []
    try:
        magic, _version, class_count, total_count = [next(tokens) for _ in range(4)]
        for _ in range(int(class_count)):
            name, _parent, model_count = [next(tokens) for _ in range(3)]
            models += [(int(next(tokens)), name) for _ in range(int(model_count))]
        if magic != "PSB" or len(models) != int(total_count) or next(tokens, None):
            raise format_error
    except (StopIteration, ValueError) as error:
        raise format_error from error
    return models
