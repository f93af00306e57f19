"""The figures as Markdown: a table of calls, one of start-up, and the targets."""

from statistics import geometric_mean


def _best_keras(figures, field):
    return min(getattr(figures[name], field) for name in ("keras", "tf_keras"))


def against_onnxruntime(figures):
    return figures["kimport"].call / figures["onnxruntime"].call


def against_openvino(figures):
    return figures["kimport"].call / figures["openvino"].call


def speed_up(figures):
    return _best_keras(figures, "call") / figures["kimport"].call


def head_start(figures):
    return _best_keras(figures, "start") / figures["kimport"].start


def memory_share(figures):
    return figures["kimport"].peak_bytes / _best_keras(figures, "peak_bytes")


CALLS = {
    "kimport, ms": lambda f: milliseconds(f["kimport"].call),
    "ONNX Runtime, ms": lambda f: milliseconds(f["onnxruntime"].call),
    "OpenVINO, ms": lambda f: milliseconds(f["openvino"].call),
    "Keras 3 on JAX, ms": lambda f: milliseconds(f["keras"].call),
    "tf_keras, ms": lambda f: milliseconds(f["tf_keras"].call),
    "Time / ONNX Runtime's": lambda f: f"{against_onnxruntime(f):.2f}",
    "Time / OpenVINO's": lambda f: f"{against_openvino(f):.2f}",
    "Speed / faster Keras's": lambda f: f"{speed_up(f):.2f}",
}
START_UP = {
    "First result: kimport, s": lambda f: f"{f['kimport'].start:.1f}",
    "Faster Keras, s": lambda f: f"{_best_keras(f, 'start'):.1f}",
    "Times sooner": lambda f: f"{head_start(f):.2f}",
    "Peak memory: kimport, MB": lambda f: f"{f['kimport'].peak_bytes / 1e6:.0f}",
    "Leaner Keras, MB": lambda f: f"{_best_keras(f, 'peak_bytes') / 1e6:.0f}",
    "Share": lambda f: f"{memory_share(f):.2f}",
}
# What is measured, how the workloads are combined, and the bound.
TARGETS = [
    ("Time for a call, against ONNX Runtime", against_onnxruntime, geometric_mean, "at most", 1.0),
    ("The same, against OpenVINO", against_openvino, geometric_mean, None, None),
    ("Speed, against the faster Keras", speed_up, geometric_mean, "at least", 2.2),
    ("The same, on the worst workload", speed_up, min, "at least", 1.1),
    ("First result, times sooner than the faster Keras", head_start, geometric_mean, "at least", 4.5),
    ("Peak memory, against the leaner Keras", memory_share, geometric_mean, "at most", 0.55),
]


def report(results):
    """`results` maps each workload to the figures of each engine."""
    tables = [
        table(
            ["Model", "Batch", *columns],
            [[w.model, w.batch, *(cell(f) for cell in columns.values())] for w, f in results.items()],
        )
        for columns in (CALLS, START_UP)
    ]
    core = [figures for workload, figures in results.items() if workload.core]
    if core:
        header = [f"Over {len(core)} core workloads", "Measured", "Target", "Met"]
        tables.insert(0, table(header, [_core_verdict(core, *target) for target in TARGETS]))
    return "\n\n".join(tables)


def _core_verdict(core, title, ratio, combine, relation, bound):
    return verdict(title, combine([ratio(figures) for figures in core]), relation, bound)


def verdict(title, value, relation=None, bound=None):
    """A row of a table of targets."""
    if bound is None:
        return [title, f"{value:.2f}", "", ""]
    met = value <= bound if relation == "at most" else value >= bound
    return [title, f"{value:.2f}", f"{relation} {bound}", "yes" if met else "no"]


def milliseconds(seconds):
    return f"{seconds * 1e3:.{0 if seconds > 0.1 else 1 if seconds > 0.01 else 2}f}"


def table(header, rows):
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, rule, *rows])
