"""Run the commands of docs/guides/parts.md."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import trimesh

PARTS_GUIDE = Path(__file__).parents[3] / "docs" / "guides" / "parts.md"


def test_parts_guide_commands_run(run_cli, dataset, make_bolt, to_trimesh, backbone):
    guide = PARTS_GUIDE.read_text("utf-8")
    for directory in ("parts", "incoming"):
        Path(directory).mkdir()
    for number in range(1, 7):
        make_bolt(2 * number, 2 + number).export(f"parts/bolt_{number}.stl")
        flange = to_trimesh(dataset / f"flange/train/flange_0{number}.off")
        flange.export(f"parts/flange_{number}.stl")
    make_bolt(6).export("parts/m6.stl")
    make_bolt(12).export("parts/m12.stl")
    rotation = trimesh.transformations.rotation_matrix(1, [1, 2, 3])
    trimesh.load_mesh("parts/flange_2.stl").apply_transform(rotation).export("incoming/unknown.stl")
    rows = [f"{kind}_{number}.stl,{kind}" for kind in ("bolt", "flange") for number in range(1, 7)]
    assert f"    path,label\n    {rows[0]}\n" in guide
    Path("labels.csv").write_text("\n".join(["path,label", *rows]))

    run_overrides = ["--backbone", backbone, "--size=32", "--set=epochs=1", "--set=min_steps=20"]
    outputs = {}
    for command in re.findall(r"^    mvpipe (.*)$", guide, re.MULTILINE):
        arguments = shlex.split(command, comments=True)
        overrides = run_overrides if arguments[0] == "run" else []
        outputs[" ".join(arguments)] = run_cli(*arguments, *overrides).stdout
        if arguments[:2] == ["export", "model"]:
            shutil.rmtree("mvpipe-work")

    def get_output_lines(prefix):
        (output,) = [text for command, text in outputs.items() if command.startswith(prefix)]
        return output.splitlines()

    assert "flange_2.stl" in get_output_lines("search incoming/unknown.stl")[1]
    duplicate_lines = get_output_lines("search --duplicates")
    bolt_lines = [line for line in duplicate_lines if re.search(r"m(6|12)\.stl", line)]
    assert len(bolt_lines) == 2 and all("same shape, " in line for line in bolt_lines)
    predictions = csv.DictReader(get_output_lines("predict --unlabelled"))
    labels = {row["input"]: row["label"] for row in predictions}
    assert labels == {"m12.stl": "bolt", "m6.stl": "bolt"}
    assert "flange" in get_output_lines("predict --model")[1]
