import functools
import json
import shutil
from pathlib import Path

import pytest

from onnx_compile.generation import Generator

# Written by models/export_tiny_generators.py.
EXPORTS = Path(__file__).with_name("exports")


@pytest.fixture(autouse=True)
def shared_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ONNX_COMPILE_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "generation_cache"))


@pytest.fixture(scope="session")
def tiny():
    """Opens an export, once for each set of arguments."""
    return functools.cache(lambda name, **arguments: Generator(EXPORTS / name, **{"threads": 1, **arguments}))


@pytest.fixture
def cases():
    """What transformers generates with an export's weights."""
    return lambda name: json.loads((EXPORTS / Path(name).parts[0] / "expected.json").read_text())


@pytest.fixture
def edited(tmp_path_factory):
    """Copies an export, and merges each dict into the JSON file of that name. Text replaces a file; None removes it."""

    def copy(name, **files):
        # Always at one path, so that the cache has them compiled.
        folder = tmp_path_factory.getbasetemp() / "edited" / name
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(EXPORTS / name, folder)
        for stem, change in files.items():
            path = folder / (stem + (".jinja" if stem == "chat_template" else ".json"))
            if change is None:
                path.unlink()
            elif isinstance(change, str):
                path.write_text(change)
            else:
                path.write_text(json.dumps(_merged(json.loads(path.read_text()), change)))
        return folder

    return copy


def _merged(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}
