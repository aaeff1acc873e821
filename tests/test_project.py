"""The package as users get it, and its documents."""

import re
import zipfile

import pytest

import jsm
from jsm.inputs.configs import load_config
from processes import python
from references import ROOT


def test_wheel_runs_the_example_elsewhere_cold_and_warm(tmp_path):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, path=[], cwd=ROOT)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")
    assert (site / "jsm/py.typed").exists() and (site / "jsm_kernels/py.typed").exists()
    assert not (site / "kernels").exists()
    command = ["-m", "jsm", "run", ROOT / "configs/stackloss.toml"]
    cold, warm = (
        python(*command, path=[site], cwd=tmp_path, JSM_CACHE_DIR=str(tmp_path / "cache"))
        for _ in range(2)
    )
    assert cold == warm and list((tmp_path / "cache").iterdir())
    outliers = cold.partition("Most outlying rows\n")[2].splitlines()
    assert [line.split()[0] for line in outliers[1:3]] == ["21", "4"]


def test_importing_has_no_side_effects():
    script = """
import sys, jax
before = dict(jax.config.values)
import jsm_kernels
assert "jsm" not in sys.modules
import jsm
jsm.fit, jsm.sample, jsm.gibbs, jsm.Regression()
assert dict(jax.config.values) == before
assert not {"pandas", "formulaic", "typer", "rich", "blackjax", "matplotlib"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 2)  # raises once any array exists
print("clean")
"""
    assert python("-c", script) == "clean\n"


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda p: p.name
)
def test_examples_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(block, page.name, "exec"), names)
    assert names["jsm"] is jsm


def test_config_examples_load(tmp_path):
    (tmp_path / "stackloss.csv").write_bytes((ROOT / "configs/stackloss.csv").read_bytes())
    blocks = [
        block
        for page in PAGES
        for block in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    assert blocks
    for block in blocks:
        (tmp_path / "config.toml").write_text(block)
        assert len(load_config(tmp_path / "config.toml").data.y) == 21


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda p: p.name)
def test_shipped_configs_set_up(path):
    model, data, *_ = load_config(path)
    assert model.resolve(data).describe() != model.describe() or model.beta is not None


def test_manual_names_everything_public():
    manual = "".join(page.read_text() for page in PAGES)
    names = [*jsm.__all__, *jsm.kernels.__all__, *jsm.priors.__all__]
    assert [name for name in names if not re.search(rf"`[^`\n]*\b{name}\b", manual)] == []
