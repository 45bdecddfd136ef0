"""The demo page and the loader, in headless Chromium. `tools/dev check platforms` runs these."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import chromium
import synthetic
from helpers import ROOT, cli, save
from test_webassembly import WASM, block_quantized, build


def arc(x, y, width, height, first, last):
    """Points on an ellipse, between two angles in degrees, clockwise from the right."""
    angles = np.radians(np.linspace(first, last, 28))
    return list(zip(x + width * np.cos(angles), y + height * np.sin(angles), strict=True))


# In hundredths of the pad.
DIGITS = {
    0: [arc(50, 50, 20, 32, -90, -450)],
    2: [[*arc(48, 33, 18, 15, 190, 400), (30, 80), (72, 80)]],
    4: [[(48, 16), (28, 62), (74, 62)], [(62, 40), (56, 86)]],
    6: [[(56, 16), (42, 32), *arc(51, 66, 18, 16, 190, -160)]],
    7: [[(28, 20), (70, 20), (44, 84)], [(38, 52), (72, 52)]],
    3: [[*arc(48, 33, 18, 15, 210, 450), *arc(48, 65, 21, 17, -90, 150)]],
}


@pytest.fixture(scope="module")
def page():
    with chromium.open_page() as opened:
        yield opened


def test_the_demo_reads_what_is_drawn(page):
    shutil.copytree(ROOT / "examples/browser", "site")
    cli(ROOT / "models/digits/model.onnx", *WASM, "-o", "site/digits.wasm")
    page.call("Emulation.setDeviceMetricsOverride", width=700, height=470, deviceScaleFactor=1.5, mobile=False)

    def box_of(name):
        return page.evaluate(f"return document.getElementById('{name}').getBoundingClientRect().toJSON()")

    def text_of(name):
        return page.evaluate(f"return document.getElementById('{name}').textContent")

    with chromium.serve("site", {}) as url:
        page.open(url)
        page.evaluate("""const status = document.getElementById("status");
            while (status.textContent.startsWith("Loading")) await new Promise((go) => setTimeout(go, 20));""")
    assert text_of("status").startswith("Ready")
    pad, button = box_of("pad"), box_of("clear")
    for digit, strokes in DIGITS.items():
        page.drag([(button["x"] + 9, button["y"] + 9)])
        assert not text_of("answer").isdigit()
        for stroke in strokes:
            page.drag([(pad["x"] + x * pad["width"] / 100, pad["y"] + y * pad["height"] / 100) for x, y in stroke])
        assert text_of("answer") == str(digit)
        assert re.fullmatch(r"\d+\.\d\d ms", text_of("time"))
    (ROOT / "build/browser.png").write_bytes(page.screenshot())


def run_in(page, headers, feeds, options):
    """The first output, and the session's threads and its use of relaxed SIMD."""
    Path("index.html").write_text("<!doctype html>")
    tensors = {name: {"data": array.ravel().tolist(), "dims": array.shape} for name, array in feeds.items()}
    with chromium.serve(".", headers) as url:
        page.open(url)
        return page.evaluate(f"""
            const session = await (await import("./model.mjs")).load({json.dumps(options)});
            const [output] = Object.values(await session.run({json.dumps(tensors)}));
            await session.release();
            return [[...output.data], session.threads, session.relaxedSimd];""")


@pytest.mark.parametrize(
    ("headers", "threads"),
    [(chromium.ISOLATING, 3), ({}, 1), ({**chromium.ISOLATING, "Content-Security-Policy": "worker-src 'none'"}, 1)],
    ids=["isolated", "plain", "no_workers"],
)
def test_threads_where_the_page_allows_them(page, headers, threads):
    model, feeds = synthetic.transformer(2, width=60, heads=3), synthetic.transformer_feeds(3, 130)
    expected = onnxruntime.InferenceSession(save(model)).run(None, feeds)[0].ravel()
    build(model)
    found, *facts = run_in(page, headers, feeds, {"threads": 3})
    assert facts == [threads, True]
    assert np.linalg.norm(found - expected) <= 1e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize("relaxed", [True, False])
def test_dot_products(page, relaxed):
    feeds = {"x": np.random.default_rng(0).standard_normal((3, 256), np.float32)}
    expected = onnxruntime.InferenceSession(save(block_quantized(4))).run(None, feeds)[0].ravel()
    build(block_quantized(4))
    found, _, used_relaxed = run_in(page, {}, feeds, {"relaxedSimd": relaxed})
    assert used_relaxed == relaxed
    assert np.linalg.norm(found - expected) <= 2e-2 * np.linalg.norm(expected)
