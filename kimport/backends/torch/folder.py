"""Write an export's folder, and run one."""

import runpy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from kimport.backends.exported import Exported
from kimport.backends.torch.rendering import render
from kimport.backends.torch.translation import translate
from kimport.errors import InputError, UnsupportedError
from kimport.graph import Array
from kimport.writing.marks import blank_mark, seal


def export(exported: Exported, folder: Path) -> None:
    """Create `folder` with model.py and model.safetensors."""
    source, tensors = render(translate(exported.graph, exported.params))
    folder.mkdir(exist_ok=True)
    code, weights = folder / "model.py", folder / "model.safetensors"
    mark = blank_mark("torch")
    code.write_text(f"{source}\n\n# {mark}\n", encoding="utf-8", newline="\n")
    try:
        # safetensors writes an array's memory as it lies, whatever its strides.
        contiguous = {name: np.asarray(array, order="C") for name, array in tensors.items()}
        save_file(contiguous, weights, {"checksum": mark})
    except SafetensorError as error:
        raise OSError(str(error)) from error
    weights.chmod(code.stat().st_mode)  # safetensors ignores the umask
    seal(code)
    seal(weights)


def run(folder: Path, inputs: Sequence[Array]) -> list[Array]:
    """Run a folder that `export` made. Arrays after the model's inputs are its states."""
    try:
        import torch
    except ImportError as error:
        raise UnsupportedError("this needs PyTorch, which is not installed: pip install torch") from error
    model = runpy.run_path(str(folder / "model.py"))["load"]()
    arrays = [x.astype(np.float32 if x.dtype.name == "bfloat16" else x.dtype, order="C") for x in inputs]
    try:
        with torch.no_grad():
            results = model(*map(torch.from_numpy, arrays))
    except (RuntimeError, IndexError, ValueError) as error:
        raise InputError(f"PyTorch cannot run the model on these arrays: {error}") from error
    return [y.detach().numpy() for y in (results if isinstance(results, tuple) else [results])]
