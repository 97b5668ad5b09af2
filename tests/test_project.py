"""The import rules, the supported syntax, the links in the docs, and the packaging."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("data", "render", "features", "models", "pipeline")
PIPELINE_ONLY_LIBRARIES = {"click", "dask", "distributed", "tqdm"}
# A subpackage of pipeline/ may import only from its own layer and from lower layers.
PIPELINE_LAYERS = {
    "execution": 0,
    "artifacts": 0,
    "rendering": 1,
    "extraction": 1,
    "training": 1,
    "evaluation": 1,
    "inference": 1,
    "labelling": 1,
    "reporting": 2,
    "browsing": 2,
    "stages": 3,
    "cli": 4,
    "web": 4,
}
# Imported, but not declared: each is installed by a declared dependency, which selects its version.
TRANSITIVE_DEPENDENCIES = {"distributed", "llvmlite", "openvino-telemetry"}


def get_module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(["mvpipe", *parts]).removesuffix(".__init__")


MODULE_PATHS = {
    get_module_name(path): path for name in PACKAGES for path in (ROOT / name).rglob("*.py")
}


def iter_import_nodes(node, include_type_checking):
    """Yield the import statements under `node`, including those inside functions."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    is_guarded = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    skip_body = is_guarded and not include_type_checking
    for child in node.orelse if skip_body else ast.iter_child_nodes(node):
        yield from iter_import_nodes(child, include_type_checking)


@cache
def get_imports(module, include_type_checking=False):
    """Return the absolute names of the modules that `module` imports."""
    path, names = MODULE_PATHS[module], set()
    package = ["mvpipe", *path.relative_to(ROOT).parent.parts]
    for node in iter_import_nodes(ast.parse(path.read_bytes()), include_type_checking):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
            continue
        parents = package[: len(package) + 1 - node.level] if node.level else []
        base = ".".join([*parents, *filter(None, [node.module])])
        for alias in node.names:
            submodule = f"{base}.{alias.name}"
            names.add(submodule if submodule in MODULE_PATHS else base)
    return names


def get_subpackage(module, parent):
    """Return the component of `module` that follows `parent`, or "" if it is not in `parent`."""
    prefix = f"{parent}."
    return module.removeprefix(prefix).partition(".")[0] if module.startswith(prefix) else ""


def normalise_distribution_name(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def get_declared_dependencies(*extras):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    groups = [project["dependencies"], *(project["optional-dependencies"][key] for key in extras)]
    return {normalise_distribution_name(requirement) for group in groups for requirement in group}


@pytest.mark.parametrize("package", PACKAGES[:-1])
def test_library_package_imports_only_data(package):
    imports = {
        (module, get_subpackage(name, "mvpipe") or name.partition(".")[0])
        for module in MODULE_PATHS
        if get_subpackage(module, "mvpipe") == package
        for name in get_imports(module, include_type_checking=True)
    }
    assert {"numpy", package} <= {name for _, name in imports}
    forbidden = {*PACKAGES, *PIPELINE_ONLY_LIBRARIES, "mvpipe"} - {package, "data"}
    assert {(module, name) for module, name in imports if name in forbidden} == set()


def test_pipeline_imports_follow_layer_order():
    subpackages = {path.parent.name for path in ROOT.glob("pipeline/*/__init__.py")}
    assert subpackages - {"presets"} <= PIPELINE_LAYERS.keys(), "assign each subpackage a layer"

    def get_layer(module):
        """Top-level modules and the presets are in the lowest layer."""
        return PIPELINE_LAYERS.get(get_subpackage(module, "mvpipe.pipeline"), 0)

    edges = [(module, name) for module in MODULE_PATHS for name in get_imports(module)]
    assert any(get_layer(module) > get_layer(name) > 0 for module, name in edges)
    assert [(module, name) for module, name in edges if get_layer(module) < get_layer(name)] == []


def test_modules_have_no_import_cycle():
    graph = {module: get_imports(module) & MODULE_PATHS.keys() for module in MODULE_PATHS}
    assert sum(map(len, graph.values())) > len(graph)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        pytest.fail(f"import cycle: {' -> '.join(reversed(error.args[1]))}")


def test_source_parses_as_python_3_12():
    paths = [*MODULE_PATHS.values(), *ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("tests/**/*.py")]
    assert Path(__file__).resolve() in paths
    for path in paths:
        ast.parse(path.read_bytes(), str(path), feature_version=(3, 12))


def test_declared_dependencies_match_imports():
    distributions = packages_distributions()
    names = {
        name.partition(".")[0]
        for module in MODULE_PATHS
        for name in get_imports(module, include_type_checking=True)
    }
    imported = {
        normalise_distribution_name(distribution)
        for name in names - sys.stdlib_module_names - {"mvpipe"}
        for distribution in distributions.get(name, [name])
    }
    assert imported - TRANSITIVE_DEPENDENCIES == get_declared_dependencies("step")


def test_constraints_pin_every_declared_dependency():
    lines = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
    pins = [line for line in lines if not line.startswith("#")]
    assert [pin for pin in pins if not re.fullmatch(r"[\w.-]+==[\w.]+", pin)] == []
    assert get_declared_dependencies("step", "dev") <= set(map(normalise_distribution_name, pins))


def test_documentation_links_resolve():
    pages = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
    links = [
        (page, target)
        for page in pages
        for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8"))
    ]
    assert links
    for page, target in links:
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), f"{page.name}: {target}"
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8").lower())
            slugs = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in slugs, f"{page.name}: {target}"


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_git_installation_is_complete_and_runs_outside_checkout(tmp_path):
    clone, site = tmp_path / "clone", tmp_path / "site"
    for name in PACKAGES:
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, clone)
    sources = {path.relative_to(clone) for path in clone.glob("*/**/*") if path.is_file()}
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "test", "--no-gpg-sign"]):
        subprocess.run([*git, *arguments], cwd=clone, check=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, f"git+{clone.as_uri()}"], check=True)

    assert {path for path in sources if not (site / "mvpipe" / path).is_file()} == set()
    assert not (site / "data").exists()
    program = "from mvpipe.pipeline import cli; print(cli.__file__); cli.main()"
    process = subprocess.run(
        [sys.executable, "-c", program, "render", "demo", "--size", "16", "--json"],
        env=os.environ | {"PYTHONPATH": str(site), "MVPIPE_CACHE": str(tmp_path / "cache")},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    module_path, result = process.stdout.splitlines()
    assert Path(module_path).is_relative_to(site)
    assert json.loads(result)["computed"] == 160
