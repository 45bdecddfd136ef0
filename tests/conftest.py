import os
import sys

import pytest

pytest.register_assert_rewrite("helpers")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["ONNX_COMPILE_PYTHON"] = sys.executable
for variable in ("ONNX_COMPILE_CACHE_DIR", "ONNX_COMPILE_CACHE_SIZE"):
    os.environ.pop(variable, None)

from helpers import AFFINE, build  # noqa: E402


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def own_cache_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def affine(tmp_path_factory):
    """The path of AFFINE, compiled."""
    return build(AFFINE, tmp_path_factory.mktemp("affine") / "affine.so")
