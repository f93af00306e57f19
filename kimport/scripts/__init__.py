"""The author's script, read as data: it gives the config that its Keras would have saved, and its layers."""

from kimport.dialects.architecture import Architecture
from kimport.dialects.options import ReadOptions
from kimport.dialects.weights.binding import read_for_outputs
from kimport.formats.model_file import ModelFile
from kimport.layers.output_names import Names
from kimport.scripts.published import read_published, recognize


def architecture_of(file: ModelFile, options: ReadOptions, outputs: Names | None) -> Architecture:
    """From the file alone, or with `options.script`."""
    if options.script is None:
        if call := recognize(file):
            return read_published(call, file, options, outputs)
        return read_for_outputs(file, options, outputs)
    from kimport.scripts.model_search import read_with_script  # the interpreter is slow to import

    return read_with_script(file, options, outputs)
