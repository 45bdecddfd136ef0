"""The files that a model consists of: in a depfile, and in the Hugging Face cache."""

import os
import shutil
import string
import subprocess
from pathlib import Path

import onnx
import pytest

from helpers import cli, factor_of, files_here, save, scaling

ACCEPTED = [f"a{character}b" for character in " !#$%()+,-.:=@[]_{}~é"]
ACCEPTED += ["a: b", "a:=b", "a (1).data", "a[1]", "$(shell touch hit).data", "a$", "a#"]
REFUSED = [f"a{character}b" for character in ";|\"&'*<>?^`\t\r\n\x7f"] + ["a;touch hit", "a ", "a:", "a(b)"]


def save_with_data(model, path, *locations):
    """Its weight is in the first of the files, and one that nothing reads is in each of the others."""
    weight = model.graph.initializer[0]
    data = weight.raw_data
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=locations[0])
    for number, location in enumerate(locations[1:]):
        unread = model.graph.initializer.add()
        unread.CopyFrom(weight)
        unread.name, unread.external_data[0].value = f"unread{number}", location
    Path(path).write_bytes(model.SerializeToString())
    for location in locations:
        Path(path).with_name(location).write_bytes(data)


def assert_rebuilds_for(paths, output="model.so"):
    """Both Make and Ninja find `output` up to date, and out of date when any one of the files is newer."""
    spelled = output.replace("$", "$$").replace(" ", "$ ").replace(":", "$:")
    Path("build.ninja").write_text(f"rule r\n command = true\n depfile = model.d\nbuild {spelled}: r\n")
    Path("Makefile").write_text("%.so:\n\ttrue\ninclude model.d\n")
    subprocess.run(["ninja"], check=True, capture_output=True)

    def stale():
        make = subprocess.run(["make", "-q"], check=False).returncode
        return make, int("no work to do" not in subprocess.check_output(["ninja", "-n"], text=True))

    assert stale() == (0, 0)
    for path in paths:
        os.utime(path, (2**32, 2**32))
        assert stale() == (1, 1), path
        os.utime(path, (1, 1))
    assert not Path("hit").exists()


def test_the_lists_have_all_punctuation():
    assert set("".join(ACCEPTED + REFUSED)) >= set(string.punctuation) - set("/\\")


def test_make_and_ninja_read_the_names_that_a_depfile_accepts():
    save_with_data(scaling(2), "epoch=1.onnx", *ACCEPTED)
    Path("back\\slash.json").write_text("{}")
    cli("epoch=1.onnx", "-o", "my $#: model.so", "--depfile", "model.d", "--config", "back\\slash.json")
    assert_rebuilds_for(["epoch=1.onnx", "back\\slash.json", *ACCEPTED], "my $#: model.so")


@pytest.mark.parametrize("name", REFUSED)
def test_a_depfile_refuses_other_names_before_anything_is_written(name):
    save_with_data(scaling(2), "model.onnx", name)
    assert "a depfile cannot name" in cli("model.onnx", "--depfile", "model.d", status=1).stderr
    assert files_here() == sorted(["model.onnx", name])


@pytest.mark.parametrize(
    ("model", "output"),
    [("m.onnx", "%.so"), ("m.onnx", "a=b.so"), ("a=b.onnx", "m.so"), ("a\\ b.onnx", "m.so"), ("[m].onnx", "m.so")],
)
def test_a_depfile_refuses_names_that_mean_something_else_in_their_place(model, output):
    for path in (model, "m.onnx"):
        save(scaling(2), path)
    assert "a depfile cannot name" in cli(model, "-o", output, "--depfile", "model.d", status=1).stderr
    assert files_here() == sorted({model, "m.onnx"})


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def download(file, digest, shared=True, repository="models--a--b"):
    """Moves a file into the cache, as huggingface_hub lays it out, and gives its path in the snapshot."""
    blob = Path("hub", repository, "blobs", "e" + digest)
    stored = Path("hub/blobs", digest[:2], digest) if shared else blob
    stored.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(file, stored)
    if shared:
        link(blob, stored)
    snapshot = Path("hub", repository, "snapshots/main/onnx", file)
    link(snapshot, blob)
    return snapshot


@pytest.mark.parametrize("shared", [(True, True), (True, False), (False, True), (False, False)], ids=str)
def test_a_model_in_the_hugging_face_cache_finds_its_data(shared):
    save_with_data(scaling(2), "model.onnx", "model.data")
    model, data = download("model.onnx", "aa11", shared[0]), download("model.data", "bb22", shared[1])
    flags = ["-o", "model.so", "--cache-dir", "cache", "--depfile", "model.d"]
    cli(model, *flags)
    assert factor_of("model.so") == 2
    assert_rebuilds_for([model, data])
    # New data under the same name.
    save_with_data(scaling(3), "model.onnx", "model.data")
    os.utime(download("model.data", "cc33", shared[1]), (2**32, 2**32))
    assert subprocess.run(["make", "-q"], check=False).returncode == 1
    cli(model, *flags)
    assert factor_of("model.so") == 3
    cli("batch", model.parent, "-o", "all")
    assert factor_of("all/model.so") == 3


@pytest.mark.parametrize("way", ["by name", "past the blobs", "other repository", "out of the cache"])
def test_a_model_in_the_cache_reaches_nothing_else(way):
    save_with_data(scaling(2), "model.onnx", "aa22")
    model, secret = download("model.onnx", "aa11"), download("aa22", "aa22", repository="models--c--d")
    data, blob = model.with_name("aa22"), Path("hub/models--a--b/blobs/own")
    if way == "past the blobs":
        link(data, secret.resolve())
    elif way == "other repository":
        link(data, secret)
    elif way == "out of the cache":
        Path("blobs/aa").mkdir(parents=True)
        link(blob, shutil.copy(secret, "blobs/aa/aa22"))
        link(data, blob)
    assert ("cannot open" if way == "by name" else "leads outside") in cli(model, status=1).stderr
