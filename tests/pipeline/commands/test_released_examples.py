"""A program that follows the docs of release 7c8ec75 must keep working.

`released_examples/PAGE.txt` holds the Python examples of that release's docs/PAGE.md verbatim.
Never edit those files.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

EXAMPLES_DIRECTORY = Path(__file__).with_name("released_examples")
TINY_BACKBONE = "test_resnet.r160_in1k"

# Every process resolves "resnet50" to the tiny backbone, so that the examples run in seconds.
SITECUSTOMIZE = f"""
from dataclasses import replace
from mvpipe.features import BACKBONES
BACKBONES["resnet50"] = replace(BACKBONES["resnet18"], pretrained={TINY_BACKBONE!r})
"""

# The code after each page's examples. It checks their results and defines the next page's inputs.
EPILOGUES = {
    "python": """
assert trained.metrics["accuracy"] > 0.6
assert answer.label in model.classes and answer.error is None
assert abs(descriptor @ descriptor - 1) < 1e-5
assert len(found.results) == 5 and found.results[0]["id"] == "chair/test/chair_10.off"
assert pixels.shape == (12, 224, 224) and batch.shape[1] == 12
assert mesh.vertices.shape[1] == mesh.faces.shape[1] == 3
assert mesh.up is None and mesh.repairs == ()

import shutil
shutil.copytree(views.path, "mvpipe-work/views/0c44f1d3b6e8")
shutil.copytree(features.path, "mvpipe-work/features/7be02a91c3d4")
""",
    "rendering": """
assert views.dtype == "uint8" and (views == pixels).all()
""",
    "meshes": "",
    "datasets": "",
    "workspace": """
assert features.shape[:2] == (36, 12) and set(labels) == {"chair", "flange", "mug"}

import numpy as np
names, labels = np.unique(labels, return_inverse=True)
names, cameras = names.tolist(), load_rig("ring12")
validation_rows = np.arange(0, 36, 4)
train_rows = np.setdiff1d(np.arange(36), validation_rows)
""",
    "training": """
assert probabilities.shape == (36, 3) and len(descriptors) == len(unsure) == 36
assert np.mean(probabilities.argmax(1) == labels) > 0.6

import torch
head = Gated(features.shape[2], 3, torch.tensor(np.asarray(cameras)), width=64)
assert [tensor.shape for tensor in head(torch.tensor(features).float())[:3]] == [
    (36, 3), (36, 64), (36, 12)
]
""",
}


def test_released_examples_run_unchanged(mutable_dataset, chair_path, backbone, tmp_path):
    chairs = mutable_dataset / "chair/train"
    (chairs / "chair_01.off").rename(chairs / "chair_0001.off")
    repository = tmp_path / f"hub/models--timm--{TINY_BACKBONE}"
    revision = "0" * 40
    for directory in ("new", "site", repository / "refs", repository / "snapshots" / revision):
        Path(directory).mkdir(parents=True)
    shutil.copy(chair_path, "chair.off")
    shutil.copy(chair_path, "new/chair.off")
    shutil.copy(backbone.partition(":")[2], repository / f"snapshots/{revision}/model.safetensors")
    (repository / "refs/main").write_text(revision)
    Path("site/sitecustomize.py").write_text(SITECUSTOMIZE)
    sections = [
        (EXAMPLES_DIRECTORY / f"{page}.txt").read_text("utf-8") + epilogue
        for page, epilogue in EPILOGUES.items()
    ]
    Path("program.py").write_text("\n".join(sections), "utf-8")

    python_path = filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")])
    variables = {"PYTHONPATH": os.pathsep.join(python_path), "HF_HUB_CACHE": str(repository.parent)}
    process = subprocess.run(
        [sys.executable, "program.py"], env=os.environ | variables, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "bracket.step does not exist" in process.stdout
    assert np.ptp(Image.open("chair.png")) > 0
    assert len(list(Path().glob("chair_*.off"))) == 100
