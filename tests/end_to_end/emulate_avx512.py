"""Runs AVX-512 and VNNI code in the Bochs emulator, and compares its results with those of AVX2 code on this machine.

Each FOLDER has a model.onnx, and an inputs.npz or the data sets of a case. docs/testing.md says what to install.
"""

import argparse
import base64
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import emulated
from helpers import ROOT, cli

INIT = """#!/busybox sh
for model in /models/*.so; do
  /run_artifact "$model" 2 0 < "$model.in" > /out
  echo "<$model $?"
  /busybox base64 /out
  echo ">"
done
/busybox dmesg | /busybox grep -i "trap\\|segfault"
/busybox sleep 2  # for the serial port
/busybox poweroff -f
"""
# Bochs 2.7 reports sizes for these parts of the saved state that Linux rejects, and AVX would go with them.
BOOT = "DEFAULT linux initrd=initrd console=ttyS0,115200 loglevel=1 mitigations=off clearcpuid=pku,xsaves,xsavec,fsrm\n"
MACHINE = """megs: 1024
cpu: model=tigerlake, ips=100000000, reset_on_triple_fault=0
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console.txt
display_library: term
speaker: enabled=0
sound: driver=dummy
log: bochs.log
"""


def feeds_of(folder):
    return [dict(np.load(folder / "inputs.npz"))] if (folder / "inputs.npz").exists() else emulated.case_feeds(folder)


def make_system(root):
    """A file system with a shell, the C library and the runner, which it returns."""
    (root / "models").mkdir(parents=True)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    shutil.copy("/bin/busybox", root)
    names = [f"/lib/x86_64-linux-gnu/{name}" for name in ("libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2")]
    subprocess.run(["cp", "--parents", "--dereference", *names, "/lib64/ld-linux-x86-64.so.2", root], check=True)
    runner = root / "run_artifact"
    subprocess.run(["clang-19", "-I", ROOT, ROOT / "tests/end_to_end/run_artifact.c", "-o", runner], check=True)
    return runner


def boot(work, kernel):
    """Returns what the system in work/root printed."""
    disc = work / "disc"
    disc.mkdir()
    for part in ("/usr/lib/ISOLINUX/isolinux.bin", "/usr/lib/syslinux/modules/bios/ldlinux.c32"):
        shutil.copy(part, disc)
    shutil.copy(kernel, disc / "linux")
    (disc / "isolinux.cfg").write_text(BOOT)
    (work / "bochsrc").write_text(MACHINE)
    subprocess.run("find . | cpio --quiet -o -H newc > ../disc/initrd", shell=True, cwd=work / "root", check=True)
    bootable = ["-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table"]
    subprocess.run(["xorrisofs", "-quiet", "-o", "boot.iso", *bootable, disc], cwd=work, check=True)
    # Debian's build starts in its debugger, and exits with 1 when the machine turns itself off.
    terminal = {**os.environ, "TERM": "xterm"}
    subprocess.run(["bochs", "-q"], input=b"continue\n", cwd=work, env=terminal, capture_output=True, check=False)
    return (work / "console.txt").read_text(errors="replace")


def error_of(found, expected):
    """The largest difference over the largest finite value; infinite unless all else is equal."""
    if found.shape != expected.shape or found.dtype.kind != "f":
        return 0 if np.array_equal(found, expected) else np.inf
    finite = np.isfinite(expected)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return np.inf
    ours, theirs = found[finite].astype(float), expected[finite].astype(float)
    return np.abs(ours - theirs).max(initial=0) / max(np.abs(theirs).max(initial=0), 1e-30)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernel", type=Path, help="a Linux kernel for x86-64, such as Debian's vmlinuz")
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--mcpu", nargs="+", default=["x86-64-v4", "tigerlake"])
    parser.add_argument("--flags", default="", help="more flags for the compiler")
    parser.add_argument("--limit", type=float, default=1e-3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        runner = make_system(work / "root")
        expected = {}
        for folder in arguments.folders:
            runs = emulated.encode_runs(feeds_of(folder))
            source = [folder / "model.onnx", *arguments.flags.split()]
            cli(*source, "-o", work / "host.so", "--mcpu", "x86-64-v3")
            host = subprocess.run([runner, work / "host.so", "2", "0"], input=runs, stdout=subprocess.PIPE, check=True)
            for cpu in arguments.mcpu:
                library = f"/models/{folder.name}.{cpu}.so"
                cli(*source, "-o", f"{work}/root{library}", "--mcpu", cpu)
                Path(f"{work}/root{library}.in").write_bytes(runs)
                expected[library] = emulated.decode_all(host.stdout)
        console = boot(work, arguments.kernel)
    printed = dict(re.findall(r"^<(\S+) 0\n([^>]*)>", console, re.MULTILINE))
    right = 0
    for library, outputs in expected.items():
        found = emulated.decode_all(base64.b64decode(printed.get(library, "")))
        error = np.max([0, *map(error_of, found, outputs)]) if len(found) == len(outputs) else np.inf
        right += error <= arguments.limit
        print(f"{Path(library).stem:70} {error:.1e}")
    if len(printed) < len(expected):
        print(re.sub(r"^<\S+ 0\n[^>]*>\n", "", console, flags=re.MULTILINE))
    print(f"{right} of {len(expected)} agree")
    return int(right < len(expected))


if __name__ == "__main__":
    sys.exit(main())
