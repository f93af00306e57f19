"""One HTML page with no script and no link to elsewhere. It is built as a tree, so names stay text."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from kimport.errors import format_shape, printable
from kimport.inspection.info import Info
from kimport.layers.summary import LayerInfo
from kimport.pictures.lanes import Track, tracks
from kimport.pictures.maps import Picture
from kimport.pictures.predictions import Prediction
from kimport.verification import Report
from kimport.verification.comparison import Comparison

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_LANE_WIDTH, _MOST_WIDTH, _MIDDLE = 16, 320, 13  # pixels; the last is half a row's height
_LANE_COLOURS = 6
_ERROR_DECADES = 8  # a bar spans errors from 1e-8 to 1


def _tag(name: str, /, *content: Element | str | None, **attributes: object) -> Element:
    """`kind=` is the class attribute. Text comes before the children. Keep names out of attributes."""
    named = {
        "class" if key == "kind" else key.replace("_", "-"): str(value) for key, value in attributes.items()
    }
    element = Element(name, named)
    text = "".join(part for part in content if isinstance(part, str))
    element.text = "\n".join(map(printable, text.split("\n")))
    element.extend(part for part in content if isinstance(part, Element))
    return element


def page(
    title: str,
    info: Info,
    pictures: Sequence[Picture] = (),
    report: Report | None = None,
    predictions: Sequence[Prediction] = (),
) -> str:
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", title),
        _tag("style", (files(__package__) / "page.css").read_text(encoding="utf-8")),
    )
    anchors = {picture.layer: f"picture-{index}" for index, picture in enumerate(pictures)}
    sections = {
        "Cannot load": [_tag("pre", text, kind="bad") for text in info.problems],
        "Prediction": [_prediction(each) for each in predictions],
        "Verification": []
        if report is None
        else [_tag("pre", str(report), kind="good" if report.ok else "bad")],
        "Assumptions": [_tag("ul", *(_tag("li", text) for text in info.assumptions))]
        * bool(info.assumptions),
        "Layers": _layers(info.layers, anchors, report) if info.layers else [],
        "Activations": [_figure(picture, anchors[picture.layer]) for picture in pictures],
    }
    shown = {heading: heading.lower().replace(" ", "-") for heading, content in sections.items() if content}
    body = _tag(
        "body",
        _tag("h1", title),
        _tag("dl", *_facts(info)),
        _tag(
            "nav",
            *(_tag("a", heading, href=f"#{anchor}") for heading, anchor in shown.items() if len(shown) > 1),
        ),
        *(
            _tag("section", _tag("h2", heading), *sections[heading], id=anchor)
            for heading, anchor in shown.items()
        ),
    )
    return f"<!doctype html>\n{tostring(_tag('html', head, body, lang='en'), 'unicode', method='html')}\n"


def _facts(info: Info) -> Iterator[Element]:
    backend = f" on {info.keras_backend}" if info.keras_backend else ""
    facts = {
        "Model": info.name,
        "Format": info.format,
        "Written by": f"Keras {info.keras_version}{backend}" if info.keras_version else "",
        "Inputs": ", ".join(map(format_shape, info.input_shapes)),
        "Outputs": ", ".join(map(format_shape, info.output_shapes)),
        "Parameters": "" if info.parameters is None else f"{info.parameters:,}",
    }
    return (_tag("div", _tag("dt", label), _tag("dd", text)) for label, text in facts.items() if text)


def _prediction(prediction: Prediction) -> Element:
    rows = (
        _tag(
            "div",
            _tag("span", label),
            _tag("span", value, kind="number"),
            None if share is None else _tag("i", style=f"width:{1 + 300 * share:.0f}px"),
        )
        for label, value, share in prediction.lines
    )
    caption = _tag("figcaption", _tag("b", prediction.output), _tag("span", prediction.caption))
    return _tag("figure", caption, *rows, kind="prediction")


def _layers(layers: Sequence[LayerInfo], anchors: Mapping[str, str], report: Report | None) -> list[Element]:
    drawn = tracks(layers)
    lanes = 1 + max(track.lane for track in drawn)
    spacing = min(_LANE_WIDTH, _MOST_WIDTH / lanes)
    comparisons = () if report is None else report.layers or report.outputs
    errors = {
        each.name: each for each in sorted(comparisons, key=lambda each: (not each.ok, each.max_abs_error))
    }
    places = {layer.name: row for row, layer in enumerate(layers)}
    header = _tag(
        "tr",
        _tag("th", style=f"min-width:{lanes * spacing:.0f}px;width:{lanes * spacing:.0f}px"),
        *(_tag("th", text) for text in ("Layer", "Class", "Output shape")),
        _tag("th", "Parameters", kind="number"),
        _tag("th", "Settings"),
        _tag("th", "Largest error") if errors else None,
    )
    rows = [
        _tag(
            "tr",
            _tag("td", _edges(track, spacing), kind="graph"),
            _name_cell(
                layer, anchors.get(layer.name), [name for name in layer.inputs if places.get(name, -1) >= row]
            ),
            _tag("td", layer.kind),
            _tag("td", *(_tag("div", format_shape(shape)) for shape in layer.output_shapes), kind="shape"),
            _tag("td", f"{layer.parameters:,}" if layer.parameters else "", kind="number"),
            _tag("td", layer.settings_text, kind="settings"),
            _error_cell(errors.get(layer.name)) if errors else None,
        )
        for row, (layer, track) in enumerate(zip(layers, drawn, strict=True))
    ]
    table = _tag("table", _tag("thead", header), _tag("tbody", *rows))
    if report is None:
        return [table]
    legend = (
        "Each layer ran on Keras's own input to it, so its error is its own. Red is more than rounding."
        if report.layers
        else "Only the outputs have a reference. For the error of every layer, see kimport recorder."
    )
    return [_tag("p", legend), table]


def _name_cell(layer: LayerInfo, anchor: str | None, later_inputs: Sequence[str]) -> Element:
    return _tag(
        "td",
        _tag("a", layer.name, href=f"#{anchor}") if anchor else _tag("span", layer.name),
        _tag("small", f"shared; also fed by {', '.join(later_inputs)}") if later_inputs else None,
        _tag("pre", layer.source) if layer.source else None,
        kind="name",
        style=f"padding-left:{8 + 18 * layer.depth}px",
    )


def _edges(track: Track, spacing: float) -> Element:
    def across(lane: int) -> str:
        return f"{(lane + 0.5) * spacing + 4:.1f}"

    def colour(lane: int) -> str:
        return f"lane{lane % _LANE_COLOURS}"

    def line(lane: int, top: int) -> Element:
        return _tag("line", x1=across(lane), x2=across(lane), y1=top, y2="100%", kind=colour(lane))

    own = across(track.lane)
    return _tag(
        "svg",
        *(line(lane, 0) for lane in track.passing),
        *(
            _tag("path", d=f"M{across(lane)} 0Q{across(lane)} {_MIDDLE} {own} {_MIDDLE}", kind=colour(lane))
            for lane in track.incoming
        ),
        line(track.lane, _MIDDLE) if track.continues else None,
        _tag(
            "circle",
            cx=own,
            cy=_MIDDLE,
            r=4,
            kind=colour(track.lane) + " inner" * (bool(track.incoming) and track.continues),
        ),
    )


def _error_cell(comparison: Comparison | None) -> Element:
    if comparison is None:
        return _tag("td")
    error = comparison.max_abs_error
    share = min(max(1 + math.log10(error) / _ERROR_DECADES, 0), 1) if error else 0
    return _tag(
        "td",
        _tag("span", f"{error:.1e}" if error else "0"),
        _tag("i", style=f"width:{2 + 100 * share:.0f}px"),
        kind="error" if comparison.ok else "error differs",
    )


def _figure(picture: Picture, anchor: str) -> Element:
    png = io.BytesIO()
    picture.image.save(png, "PNG")
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    caption = _tag("figcaption", _tag("b", picture.layer), _tag("span", picture.caption))
    return _tag("figure", caption, _tag("img", src=source, alt="the layer's activations"), id=anchor)
