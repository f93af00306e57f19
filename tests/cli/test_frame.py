"""What holds for all commands."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import kimport
from kimport.cli.group import kimport as group

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("command", ["", *group.commands])
def test_help_has_examples(cli, command):
    assert "Examples:" in cli(f"{command} --help").stdout


@pytest.mark.parametrize(
    "line",
    [
        "inspect digits/model.h5",
        "run digits/model.h5 digits/input.npy",
        "run digits/model.h5 digits/input.npy -o y.npy",
        "run digits/model.h5 digits/input.npy --top 2",
        "run digits/model.h5 digits/input.npy --top 2 -o y.npy",
        "verify digits",
        "convert digits/model.h5 -o m.safetensors --no-check",
        "view digits/model.h5 -o m.html",
        "evaluate digits/model.h5 digits/input.npy digits/labels.npy",
        "bench digits/model.h5 --seconds 0 --batch-size 2",
        "recorder",
        "completion zsh",
    ],
)
def test_every_command_prints_one_json_object(cli, line):
    assert isinstance(json.loads(cli(f"{line} --json").stdout), dict)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run digits/model.h5 digits/labels.npy", 2, "has shape (100,), but the model was built for"),
        ("run digits/model.h5 digits/input.npy -o y.txt", 2, "End its name with .npy"),
        ("run digits/model.h5 digits/input.npy -o absent/y.npy", 2, "cannot write absent/y.npy"),
        ("run digits/model.h5 digits/input.npy --outputs pol", 2, "nearest names are 'pool'"),
        ("inspect digits/model.h5 --limit layer=3", 2, "nearest names are 'layers'"),
        ("inspect digits/model.h5 --assume hard_sigmoid", 2, "NAME=VALUE"),
        ("run cases/tfk_savedmodel_subclassed/model digits/input.npy", 3, "subclassed"),
        ("inspect digits/input.npy", 4, "not a model"),
        ("run digits/model.h5 digits/input.npy --limit layers=3", 4, "--limit layers=N"),
    ],
)
def test_a_failure_has_its_status_and_no_traceback(cli, line, status, message):
    result = cli(line, status)
    assert result.stdout == ""
    assert result.stderr.startswith("error: ") and message in result.stderr
    assert "Traceback" not in result.stderr
    assert json.loads(cli(f"{line} --json", status).stdout)["error"]["status"] == status


@pytest.mark.parametrize("line", ["--debug inspect digits/input.npy", "inspect digits/input.npy --debug"])
def test_debug_shows_the_traceback(cli, line):
    assert "Traceback" in cli(line, 4).stderr


def test_a_bug_is_not_taken_for_a_mismatch(cli, monkeypatch):
    monkeypatch.setattr("kimport.verification.verify", lambda *_, **__: 1 / 0)
    assert "this is a bug in kimport" in cli("verify digits/model.h5", 70).stderr


def test_custom_runs_the_named_file_and_passes_its_public_names(cli, monkeypatch):
    Path("mine.py").write_text("factor = 3\n_hidden = 4\n")
    seen = {}
    monkeypatch.setattr(
        "kimport.inspection.pieces.inspect", lambda _, **given: seen.update(given) or kimport.Info("HDF5")
    )
    cli("inspect digits/model.h5 --custom mine.py --input-shapes None,4,?,1")
    assert seen == {"custom_objects": {"factor": 3}, "input_shapes": [(None, 4, None, 1)]}
    Path("mine.py").write_text("import absent_module")
    assert (
        "--custom mine.py failed: ModuleNotFoundError"
        in cli("inspect digits/model.h5 --custom mine.py", 2).stderr
    )


@pytest.mark.parametrize("entry", [["-m", "kimport"], [str(ROOT / "cli.py")]])
def test_the_other_entry_points_are_the_same_program(entry):
    done = subprocess.run([sys.executable, *entry, "--version"], capture_output=True, text=True)
    assert done.stdout == f"kimport {kimport.__version__}\n"


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("--help", {"numpy", "jax", "rich"}),
        ("inspect digits/model.h5", {"jax", "google.protobuf", "rich"}),
        ("convert digits/model.h5 -o m.onnx --no-check", {"jax"}),
        ("run digits/model.h5 digits/input.npy --engine onnxruntime", {"jax"}),
    ],
)
def test_commands_import_only_what_they_need(line, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "kimport", *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "click" in imported and not imported & unwanted


def test_the_shell_completes_commands():
    words = {"_KIMPORT_COMPLETE": "bash_complete", "COMP_WORDS": "kimport ver", "COMP_CWORD": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "kimport"], env=os.environ | words, capture_output=True, text=True
    )
    assert done.stdout == "plain,verify\n"


def test_the_recorder_is_a_script_that_stands_alone(cli):
    Path("record.py").write_text(cli("recorder").stdout)
    done = subprocess.run(
        [sys.executable, "record.py", "digits/model.h5", "--help"], capture_output=True, text=True
    )
    assert "kimport verify my_case" in done.stdout


def test_piped_output_is_utf8_under_any_code_page():
    Path("猫.npy").write_bytes(Path("digits/input.npy").read_bytes())
    command = [sys.executable, "-m", "kimport", "run", "digits/model.h5", "猫.npy", "-o", "猫 out.npy"]
    done = subprocess.run(
        [*command, "--engine", "onnxruntime"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert done.returncode == 0 and "猫 out.npy" in done.stdout.decode(), done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize(
    ("stuck", "sent", "status"),
    [
        ("while True:\n        with contextlib.suppress(BaseException): time.sleep(60)", signal.SIGINT, 130),
        ("hashlib.pbkdf2_hmac('sha256', b'', b'', 10**9)", signal.SIGTERM, 143),  # other threads can run
        ("sum(range(10**12))", signal.SIGINT, -signal.SIGKILL),  # they cannot
    ],
)
def test_a_signal_ends_code_that_ignores_it(stuck, sent, status):
    Path("stuck.py").write_text(
        "import contextlib, hashlib, time, kimport.writing.atomic\n"
        "with kimport.writing.atomic.staged('half') as draft:\n"
        f"    draft.write_text('half')\n    print('stuck', flush=True)\n    {stuck}\n"
    )
    before = set(os.listdir())
    # A test run in the background ignores Ctrl-C, and its children would too.
    start = "import signal, kimport.cli\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    with subprocess.Popen(
        [
            sys.executable,
            "-c",
            f"{start}kimport.cli.main()",
            "inspect",
            "digits",
            "--custom",
            "stuck.py",
            "--json",
        ],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            assert process.stdout.readline() == b"stuck\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.3)  # by now it is inside the call
            process.send_signal(sent)
            output, errors = process.communicate(timeout=30)
        finally:
            process.kill()
    assert (process.returncode, errors) == (status, b"error: interrupted\n")
    assert json.loads(output)["error"]["message"] == "interrupted"
    assert set(os.listdir()) == before


@pytest.mark.parametrize(
    ("fields", "body", "message"),
    [
        ("pass", "x.shap", "your class Mine failed in mine.py, line 5: AttributeError"),
        ("pass", "grph.relu(x)", "your class Mine failed in mine.py, line 5: NameError"),
        ("pass", "graph.to_float(None)", "line 5: a value has the wrong type"),
        ("unitz: int", "x", "your class Mine failed: its config is incomplete: it has no 'unitz'"),
        ("pass", "x\n__all__ = ['Mien']", "lists 'Mien' in __all__"),
    ],
)
def test_a_typo_in_custom_is_not_blamed_on_the_model(cli, fields, body, message):
    Path("mine.py").write_text(
        f"import kimport\nclass Mine(kimport.Layer, frozen=True):\n    {fields}\n"
        f"    def lower(self, graph, x):\n        return {body}\npool = Mine\n"
    )
    assert message in cli("run digits/model.h5 digits/input.npy --custom mine.py", 2).stderr
