import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import kimport
from kimport.layers.summary import LayerInfo
from kimport.pictures import draw_layers
from kimport.pictures.lanes import tracks

HOSTILE = '"><script>document.title="run"</script><img src=x>'
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# The page allows no script, so one in a frame around it measures what the browser made of it.
PROBE = """<iframe src="page.html" width="1200" height="900" onload="
  const page = this.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    title: page.title,
    scripts: all('script').length,
    names: all('td.name').map((cell) => cell.innerText),
    pictures: all('img').map((image) => image.naturalWidth),
    rows: all('tbody tr').map((row) => [row.offsetHeight, row.querySelector('svg').clientHeight]),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  })"></iframe>"""


@pytest.fixture
def hostile_page(cli):
    shutil.copyfile("digits/model.h5", "model.h5")
    with h5py.File("model.h5", "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace('"stem_relu"', json.dumps(HOSTILE))
    cli("view model.h5 digits/input.npy -o page.html")
    return Path("page.html").read_text()


def test_the_page_stands_alone_and_names_stay_text(hostile_page):
    assert "<script" not in hostile_page and html.escape(HOSTILE, quote=False) in hostile_page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^#][^"]*)', hostile_page)} == {"data:"}
    assert "(batch, 4, 4, 48)" in hostile_page and "1,824" in hostile_page


@pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the PATH")
def test_the_page_in_a_browser(hostile_page, tmp_path):
    Path("probe.html").write_text(PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    done = subprocess.run(
        [*command, (tmp_path / "probe.html").as_uri()], capture_output=True, text=True, timeout=240
    )
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", done.stdout, re.DOTALL)[1]))
    assert (seen["title"], seen["scripts"], seen["overflow"]) == ("model.h5", 0, 0)
    assert len(seen["names"]) == 13 and seen["names"][3] == HOSTILE
    assert len(seen["pictures"]) == 4 and all(seen["pictures"])
    assert all(row == edges for row, edges in seen["rows"])  # the graph's lines meet from row to row


@pytest.mark.filterwarnings("ignore::kimport.KimportWarning")
def test_a_case_shows_the_error_by_layer(cli):
    cli("view cases/k22tf_recorded --assume bilinear_grid=half_pixel -o page.html")
    rows = re.findall(r"<tr>.*?</tr>", Path("page.html").read_text())
    assert [">enlarge<" in row for row in rows if "error differs" in row] == [True]
    found = json.loads(cli("view cases/k22tf_recorded -o page.html --json").stdout)
    assert set(found["pictures"]) == {"conv", "embed", "read"}
    assert len(found["report"]["layers"]) > 10


def test_an_architecture_alone_is_drawn_with_its_lambdas(cli):
    cli("view cases/k22tf_lambda_backend/model.json -o page.html")
    assert "<pre>lambda s: K.sum(s, axis=1)" in Path("page.html").read_text()
    cli("view cases/k22tf_nested_json/model.json -o page.html")
    assert "holds an architecture only" in Path("page.html").read_text()


def test_the_page_has_the_prediction_and_the_settings(cli):
    Path("labels.txt").write_text("".join(f"<digit {number}>\n" for number in range(10)))
    line = "view digits/model.h5 digits/input.npy --row 7 --engine onnxruntime -o page.html"
    cli(f"{line} --labels labels.txt")
    page, keras = Path("page.html").read_text(), np.load("digits/predictions.npy")[7]
    shown = re.findall(r'&lt;digit (\d)&gt;</span><span class="number">([^<]+)', page)
    assert [int(number) for number, _ in shown] == np.argsort(-keras)[:5].tolist()
    np.testing.assert_allclose([float(score) for _, score in shown], np.sort(keras)[:-6:-1], rtol=2e-3)
    assert "units=10, activation=softmax" in page
    assert "need an INPUT" in cli("view digits/model.h5 --labels labels.txt -o page.html", 2).stderr
    kimport.load("digits/model.h5").cut(outputs="pool").save("features.safetensors")
    cli(line.replace("digits/model.h5", "features.safetensors"))
    assert "the first 10 of 48 values" in Path("page.html").read_text()


def test_the_sheet_needs_an_input(cli):
    assert "need an INPUT" in cli("view digits/model.h5 -o maps.png", 2).stderr
    assert "no row 100" in cli("view digits/model.h5 digits/input.npy --row 100 -o maps.png", 2).stderr
    cli("view digits/model.h5 digits/input.npy -o maps.png")
    with Image.open("maps.png") as sheet:
        assert len(sheet.getcolors(1 << 16)) > 200


@pytest.mark.parametrize("layout", [None, "channels_first"])
def test_a_tile_shows_its_channel_of_the_chosen_row(layout):
    x = np.load("digits/input.npy")[:3]
    model = kimport.load("digits/model.h5", layout=layout)
    _, stem, *_ = draw_layers(model, [x.transpose(0, 3, 1, 2) if layout else x], row=2)
    second_tile = np.asarray(stem.image.crop((64, 0, 126, 62)).resize((8, 8), Image.Resampling.NEAREST))
    channel = kimport.load("digits/model.h5").activations(x, "stem")["stem"][2, ..., 1]
    np.testing.assert_allclose(second_tile / 253, (channel - channel.min()) / np.ptp(channel), atol=0.01)


def test_a_deep_residual_model_takes_two_lanes():
    layers = [LayerInfo("add0", "", 0, [], 0, [], None)]
    for block in range(1, 50):
        layers.append(LayerInfo(f"conv{block}", "", 0, [], 0, [f"add{block - 1}"], None))
        layers.append(LayerInfo(f"add{block}", "", 0, [], 0, [f"add{block - 1}", f"conv{block}"], None))
    drawn = tracks(layers)
    assert [(track.lane, track.incoming, track.passing) for track in drawn[1:]] == [
        (1, [0], [0]),
        (0, [0, 1], []),
    ] * 49
