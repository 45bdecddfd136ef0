"""EPContext models."""

import os
import platform
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from provider_helpers import INTERRUPTED, assert_agrees, dense, floats, operators

from helpers import ROOT
from plugin import open_session, session_options, with_plugin


def write_context(model, path="out/model_ctx.onnx", embed=False, **options):
    Path(path).parent.mkdir(exist_ok=True)
    config = {"ep.context_enable": "1", "ep.context_file_path": path, "ep.context_embed_mode": str(int(embed))}
    return open_session(model, session_options(config), **options)


def set_attribute(path, name, value):
    model = onnx.load(path)
    (attribute,) = (attribute for attribute in model.graph.node[0].attribute if attribute.name == name)
    attribute.s = value
    onnx.save(model, path)


@pytest.mark.parametrize(("embed", "weights", "files"), [(True, "auto", 1), (False, "auto", 3), (False, "external", 5)])
def test_a_written_model_runs_elsewhere_without_the_program(embed, weights, files, monkeypatch, capfd):
    assert_agrees(write_context(INTERRUPTED, embed=embed, weights=weights), INTERRUPTED, x=floats(2, 16))
    os.rename("out", "moved")
    assert len(os.listdir("moved")) == files
    shutil.rmtree(os.environ["XDG_CACHE_HOME"])
    monkeypatch.setenv("ONNX_COMPILE", "no-such-program")
    capfd.readouterr()
    path = Path("moved/model_ctx.onnx")
    assert onnx.load(path).graph.initializer == []
    config = {} if embed else {"ep.context_file_path": str(path)}
    for session in open_session(path, device_id=0), open_session(path.read_bytes(), session_options(config)):
        assert operators(session) == ([["EPContext"], ["EPContext"]], ["SampleOp"])
        assert_agrees(session, INTERRUPTED, x=floats(7, 16))
    assert "no-such-program" not in capfd.readouterr().err


def test_the_model_compiler_writes_one_and_an_open_session_does_not_hide_the_next():
    sessions = []
    for seed in 1, 2:
        Path("model.onnx").write_bytes(dense(seed=seed))
        Path("compiled.onnx").unlink(missing_ok=True)
        onnxruntime.ModelCompiler(with_plugin(session_options()), "model.onnx").compile_to_file("compiled.onnx")
        sessions.append(open_session("compiled.onnx"))
    for seed, session in enumerate(sessions, 1):
        assert operators(session) == ([["EPContext"]], [])
        assert_agrees(session, dense(seed=seed), x=floats(2, 16))


def test_code_that_must_not_run_is_refused():
    write_context(dense())
    path, (library,) = Path("out/model_ctx.onnx"), Path("out").glob("*.bin")

    def assert_refused(message, model=path, **options):
        with pytest.raises(Exception, match=message):
            open_session(model, session_options(log_severity_level=4), **options)

    assert_refused("load_contexts is off", load_contexts=0)
    assert_refused("set ep.context_file_path", path.read_bytes())
    shutil.copy(library, "outside.bin")
    library.write_bytes(library.read_bytes()[:5000])
    assert_refused("its compiled code is damaged")
    library.unlink()
    assert_refused(f"{library.name}: cannot open the file")
    for outside in "../outside.bin", os.path.abspath("outside.bin"):
        set_attribute(path, "ep_cache_context", outside.encode())
        assert_refused("outside")
    set_attribute(path, "ep_cache_context", library.name.encode())
    set_attribute(path, "notes", b"onnx-compile context 2 1 0")
    assert_refused("a format that this release does not know")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the sample holds x86-64 code")
def test_a_model_of_the_first_format_still_runs():
    session = open_session(ROOT / "tests/tools/formats/context-1/dense_ctx.onnx")
    expected = np.maximum(floats(3, 16) @ floats(16, 16, seed=1), 0)
    np.testing.assert_allclose(session.run(None, {"x": floats(3, 16)})[0], expected, atol=1e-5)
