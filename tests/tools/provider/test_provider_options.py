"""Provider options, the cache, and finding the program."""

import os
import shutil
from pathlib import Path

import pytest
from provider_helpers import INFO, INTERRUPTED, assert_agrees, dense, floats, operators, run_script

import onnxruntime_ep_onnx_compile as ep
from helpers import COMPILER, cli, describe
from plugin import open_session, session_options


def libraries(cache=None):
    return sorted(Path(cache or Path(os.environ["XDG_CACHE_HOME"], "onnx-compile")).glob("libraries/*/*.so"))


def test_options_are_those_of_a_compile(capfd):
    Path("options.yaml").write_text("prefer-size: true\n")
    options = {"precision": "bf16", "dim": "n=3;other=1", "no_outline": True, "config": "options.yaml"}
    session = open_session(INTERRUPTED, cache_dir="here", disable_pass="fuse;winograd", **options)
    assert 'the options name "other", which no cluster has' in capfd.readouterr().err
    flags = "--dim n=3 --precision bf16 --prefer-size --no-outline --disable-pass fuse --disable-pass winograd"
    assert [describe(library)["properties"]["options"] for library in libraries("here")] == [flags, flags]
    assert session.run(None, {"x": floats(3, 16)})[0].shape == (3, 16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precission": "fp16"}, 'there is no option "precission"'),
        ({"precision": "fp7"}, "is not one of fp32"),
        ({"target": "tpu"}, 'there is no target "tpu"'),
        ({"disable_pass": "nothing"}, "nothing"),
        ({"retain_state": 1}, "is not for an execution provider"),
        ({"config": "outputs.json"}, "is not for an execution provider"),
        ({"device_id": "first"}, "is not the number of a device"),
        ({"load_contexts": "perhaps"}, "is not true or false"),
    ],
)
def test_a_wrong_option_fails_the_session(options, message):
    Path("outputs.json").write_text('{"outputs": ["y"]}')
    with pytest.raises(Exception, match=message):
        open_session(dense(), **options)


def test_a_device_runs_the_clusters_and_one_that_is_absent_gives_them_back(capfd):
    session = open_session(dense(), target="opencl")
    assert operators(session) == ([["MatMul", "Relu"]], [])
    assert describe(libraries()[0])["properties"]["options"] == "--target opencl"
    assert_agrees(session, dense(), x=floats(3, 16))
    assert operators(open_session(dense(), target="opencl", device_id=99))[0] == []
    assert "which fails to load" in capfd.readouterr().err


def test_a_second_start_compiles_nothing_unless_weights_or_options_differ(capfd):
    def compiles(model, **options):
        session = open_session(model, session_options(log_severity_level=INFO), **options)
        assert_agrees(session, model, x=floats(2, 16))
        log = capfd.readouterr().err
        assert ("compiled into" in log) != ("found in the cache" in log)
        return "compiled into" in log

    run_script("plugin.open_session(dense())")
    assert not compiles(dense())
    assert not compiles(dense(), jobs=1)
    assert compiles(dense(seed=2))
    assert compiles(dense(), prefer_size=1)


@pytest.mark.parametrize("pattern", ["*.so", "*.weights", "*.plan"])
def test_a_damaged_entry_is_compiled_again(pattern):
    open_session(dense(), weights="external")
    (path,) = libraries()[0].parent.glob(pattern)
    damaged = bytearray(path.read_bytes())
    damaged[-20] ^= 0x40
    path.unlink()
    path.write_bytes(damaged)
    session = open_session(dense(), weights="external")
    assert path.read_bytes() != damaged
    assert operators(session)[1] == []
    assert_agrees(session, dense(), x=floats(2, 16))


def test_the_cache_drops_old_entries_but_none_in_use():
    in_use = open_session(INTERRUPTED)
    needed = libraries()[0].parent
    old, foreign = needed.with_name("0" * 32), needed.with_name("not ours")
    for folder in old, foreign, needed:
        folder.mkdir(exist_ok=True)
        (folder / "lock").touch()
        with open(folder / "sparse", "wb") as file:
            file.truncate(11 * 10**9)
    open_session(dense())
    assert (old.exists(), foreign.exists(), needed.exists()) == (False, True, True)
    del in_use
    open_session(dense(seed=2), cache_size="1kB")
    assert len(libraries()) == 1
    cli("cache", "clear")
    assert libraries() == []


def test_a_cache_that_cannot_be_written_costs_only_a_warning(capfd):
    Path("file").touch()
    session = open_session(dense(), cache_dir="file/cache")
    assert "cannot write the cache" in capfd.readouterr().err
    assert operators(session)[1] == []
    assert_agrees(session, dense(), x=floats(2, 16))


def test_without_the_program_the_host_runs_the_model(monkeypatch, capfd):
    monkeypatch.setenv("ONNX_COMPILE", "no-such-program")
    session = open_session(dense())
    assert "cannot run no-such-program" in capfd.readouterr().err
    assert operators(session)[0] == []
    assert_agrees(session, dense(), x=floats(2, 16))


@pytest.mark.parametrize("folder", ["bin", "lib", "lib/python3.11/site-packages/onnxruntime_ep_onnx_compile"])
def test_the_program_is_found_where_it_is_installed(folder):
    for name in "bin", folder:
        Path(name).mkdir(parents=True, exist_ok=True)
    Path("bin/onnx-compile").symlink_to(COMPILER)
    library = shutil.copy(ep.get_library_path(), folder)
    environment = {name: value for name, value in os.environ.items() if name != "ONNX_COMPILE"} | {"PATH": "/nowhere"}
    script = f"""
        import os
        plugin.ep.get_library_path = lambda: os.path.abspath({library!r})
        assert operators(plugin.open_session(dense()))[1] == []
    """
    run_script(script, env=environment)
