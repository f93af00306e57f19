"""Weights of a `keras.applications` network, recognised by their layers' names and shapes."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from kimport.dialects.architecture import Architecture
from kimport.dialects.options import ReadOptions
from kimport.errors import InputError
from kimport.formats.model_file import LayerLists, ModelFile, StoredArray
from kimport.layers.output_names import Names

Layers = dict[str, list[StoredArray]]

_PUBLISHED_NAME = re.compile(
    r"(\w+_weights_tf_dim_ordering_tf_kernels(_[\d.]+_(?P<v2_size>\d+))?|mobilenet_\d_\d_(?P<size>\d+)_tf"
    r"|weights_mobilenet_v3_\w+_224_[\d.]+_float|nasnet[-_](mobile|large)|efficientnet(b\d|v2-(b\d|[sml]))"
    r"|convnext_(tiny|small|base|x?large))([-_]no[-_]?top(_v2)?)?\.h5",
    re.IGNORECASE,
)
# Published files were written by early releases or by converters. This one loads them all, as Keras 3 does.
_LOADING_RELEASE = "2.15.0"
_IMAGENET_CLASSES = 1000
_IMAGENET_DEVIATIONS = (0.229, 0.224, 0.225)

# A layer that only this network has, among those further down; the network; how its images were scaled.
_MARKS = [
    ("block5_conv4", "VGG19", "caffe"),
    ("block5_conv3", "VGG16", "caffe"),
    ("block14_sepconv2", "Xception", "tf"),
    ("res5c_branch2c", "ResNet50", "caffe"),
    ("conv4_block36_preact_bn", "ResNet152V2", "tf"),
    ("conv4_block23_preact_bn", "ResNet101V2", "tf"),
    ("conv4_block6_preact_bn", "ResNet50V2", "tf"),
    ("conv4_block36_3_conv", "ResNet152", "caffe"),
    ("conv4_block23_3_conv", "ResNet101", "caffe"),
    ("conv4_block6_3_conv", "ResNet50", "caffe"),
    ("conv4_block48_2_conv", "DenseNet201", "torch"),
    ("conv4_block32_2_conv", "DenseNet169", "torch"),
    ("conv4_block24_2_conv", "DenseNet121", "torch"),
    ("block8_10_conv", "InceptionResNetV2", "tf"),
    ("mixed10", "InceptionV3", "tf"),
    ("conv_pw_13", "MobileNet", "tf"),
    ("bn_Conv1", "MobileNetV2", "tf"),
    ("expanded_conv_14/project", "MobileNetV3Large", "none"),
    ("expanded_conv_10/project", "MobileNetV3Small", "none"),
    ("normal_conv_1_18", "NASNetLarge", "tf"),
    ("normal_conv_1_12", "NASNetMobile", "tf"),
]
# By the name of their depthwise layers, the number of blocks and the last filters.
_EFFICIENTNETS = {
    "dwconv": {
        (16, 1280): "B0", (23, 1280): "B1", (23, 1408): "B2", (26, 1536): "B3", (32, 1792): "B4",
        (39, 2048): "B5", (45, 2304): "B6", (55, 2560): "B7",
    },
    "dwconv2": {
        (21, 1280): "V2B0", (27, 1280): "V2B1", (28, 1408): "V2B2", (32, 1536): "V2B3", (40, 1280): "V2S",
        (57, 1280): "V2M", (79, 1280): "V2L",
    },
}  # fmt: skip
# By the number of blocks and the first filters.
_CONVNEXTS = {(18, 96): "Tiny", (36, 96): "Small", (36, 128): "Base", (36, 192): "Large", (36, 256): "XLarge"}
# The layer whose input `alpha` scales, with its channels where that is 1.
_WIDTHS = {
    "MobileNet": ("conv_pw_13", 1024),
    "MobileNetV2": ("Conv_1", 320),
    "MobileNetV3Small": ("Conv_1", 96),
    "MobileNetV3Large": ("Conv_1", 160),
}


@dataclass
class StockCall:
    network: str
    scaling: str
    arguments: dict[str, object] = field(default_factory=dict)

    def __str__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"keras.applications.{self.network}({listed})"


def recognize(file: ModelFile) -> StockCall | None:
    """The network that a file of weights looks like. Binding them to it is the proof."""
    if file.contents != "weights" or not isinstance(file.weights, LayerLists):
        return None
    layers = dict(file.weights.layers)
    marked = (StockCall(network, scaling) for mark, network, scaling in _MARKS if mark in layers)
    return next(marked, None) or _efficientnet(layers) or _convnext(layers)


def _kernel(layers: Layers, name: str) -> tuple[int, ...]:
    """Zeros where there is no such convolution, which no network then fits."""
    return next((array.shape for array in layers.get(name, ()) if len(array.shape) == 4), (0, 0, 0, 0))


def _efficientnet(layers: Layers) -> StockCall | None:
    size = sum(name.endswith("_project_conv") for name in layers), _kernel(layers, "top_conv")[-1]
    for ending, variants in _EFFICIENTNETS.items():
        if f"block6a_{ending}" in layers and size in variants:
            return StockCall(f"EfficientNet{variants[size]}", "none")
    return None


def _convnext(layers: Layers) -> StockCall | None:
    blocks = [name for name in layers if re.search(r"_stage_\d_block_\d+_depthwise_conv$", name)]
    if not blocks or not (variant := _CONVNEXTS.get((len(blocks), _kernel(layers, blocks[0])[-1]))):
        return None
    return StockCall(f"ConvNeXt{variant}", "none", {"name": blocks[0].rpartition("_stage_")[0]})


def read_published(
    call: StockCall, file: ModelFile, options: ReadOptions, outputs: Names | None
) -> Architecture:
    """A file under Keras's own name opens as today's Keras loads it, any other as its Keras had built it."""
    from kimport.scripts.model_search import read_stock_call  # the interpreter is slow to import

    assert isinstance(file.weights, LayerLists)
    layers = dict(file.weights.layers)
    classes, published = _classes(layers), _published_name(call, file, layers)
    is_chosen = "keras_version" in options.assume
    _add_top(call, classes, options)
    _add_width(call, layers)
    if published:
        options = replace(options, assume={"keras_version": _LOADING_RELEASE, **options.assume})
    else:
        _add_weightless_layers(call, layers)
    if options.input_shapes:
        call.arguments["input_shape"] = _given_shape(options)
    elif published and classes and (size := published["size"] or published["v2_size"]):
        call.arguments["input_shape"] = (int(size), int(size), 3)
    try:
        architecture, differing = read_stock_call(str(call), file, options, outputs)
    except InputError as error:
        raise _refusal(call, f"they do not fit it: {error}") from None
    if differing and not (published or is_chosen):
        raise _refusal(
            call,
            f"the layers without weights differ: {', '.join(differing[:5])}. For a file that Keras "
            f"published, --assume keras_version={_LOADING_RELEASE} passes over that",
        )
    _explain(call, architecture, is_published=bool(published))
    return architecture


def _refusal(call: StockCall, cause: str) -> InputError:
    return InputError(
        f"the file holds weights only. Their names are those of keras.applications.{call.network}, but "
        f"{cause.rstrip('.')}. Give the script that builds the model with script= (--script), or load "
        "its JSON and give this file as weights= (--weights)."
    )


def _explain(call: StockCall, architecture: Architecture, is_published: bool) -> None:
    context = architecture.context
    context.assume(f"the file holds weights only, and their names and shapes are those of {call}")
    if call.scaling != "none":
        context.assume(f"ImageNet's weights take images scaled as by --preprocess {call.scaling}")
    if not is_published:
        context.assume(
            f"the architecture is taken to be {call.network} as the Keras that saved the weights built it. "
            "They cannot show a changed activation or a fixed input size: script= (--script) or "
            "input_shapes= settles that. For a file that Keras published, "
            f"--assume keras_version={_LOADING_RELEASE} gives today's network",
            changes_numbers=True,
        )


def _classes(layers: Layers) -> int | None:
    """None without a top."""
    name, arrays = next(((name, arrays) for name, arrays in reversed(layers.items()) if arrays), ("", []))
    is_top = arrays and arrays[0].shape and (len(arrays[0].shape) == 2 or name in ("conv_preds", "Logits"))
    return arrays[0].shape[-1] if is_top else None


def _published_name(call: StockCall, file: ModelFile, layers: Layers) -> re.Match[str] | None:
    """Some of those names are ones that anybody might choose, so the contents must agree."""
    first = _first_arrays(layers)
    is_superseded = (
        (call.network == "InceptionV3" and len(first) > 1)  # Keras 1's, with biases
        or (call.network.startswith("MobileNetV3") and "Conv_2" in layers and "Logits" not in layers)
    )
    if not file.paths or is_superseded or _classes(layers) not in (None, _IMAGENET_CLASSES):
        return None
    if call.network.startswith("EfficientNetB") and not _has_imagenet_statistics(first):
        return None
    return _PUBLISHED_NAME.fullmatch(file.paths[0].name)


def _first_arrays(layers: Layers) -> list[StoredArray]:
    return next((arrays for arrays in layers.values() if arrays), [])


def _has_imagenet_statistics(arrays: list[StoredArray]) -> bool:
    return any(
        array.shape == (3,) and array.dtype.kind == "f" and np.allclose(array.read(), _IMAGENET_DEVIATIONS)
        for array in arrays
    )


def _add_top(call: StockCall, classes: int | None, options: ReadOptions) -> None:
    activation = options.assume.get("classifier_activation")
    if classes is None:
        call.arguments["include_top"] = False
        return
    if classes != _IMAGENET_CLASSES:
        call.arguments["classes"] = classes
    if activation:
        call.arguments["classifier_activation"] = activation
    elif classes != _IMAGENET_CLASSES:
        raise _refusal(
            call,
            f"they cannot tell the activation of its {classes} classes. Say it with --assume "
            "classifier_activation=softmax, sigmoid or linear",
        )


def _add_width(call: StockCall, layers: Layers) -> None:
    if call.network in _WIDTHS:
        name, full = _WIDTHS[call.network]
        call.arguments["alpha"] = round(
            _kernel(layers, name)[-1 if call.network == "MobileNet" else -2] / full, 2
        )
    if (multiplier := _kernel(layers, "conv_dw_1")[-1]) > 1:
        call.arguments["depth_multiplier"] = multiplier
    if call.network.startswith("MobileNetV3") and not any("squeeze_excite" in name for name in layers):
        call.arguments["minimalistic"] = True


def _add_weightless_layers(call: StockCall, layers: Layers) -> None:
    """The arguments that show only in the list of the layers."""
    names = [re.sub(r"_\d+$", "", name) for name in layers]
    if call.arguments.get("include_top") is False:
        for kind, word in (("avg", "average"), ("max", "max")):
            is_named = names[-1] == f"{kind}_pool" and "bn_conv1" not in layers  # which had a 7x7 one
            if is_named or f"global_{word}_pooling2d" in names[-2:]:
                call.arguments["pooling"] = kind
    scalings = sum(name in ("rescaling", "tf.math.truediv", "tf.math.multiply") for name in names[:4])
    if call.network.startswith("EfficientNetB"):
        if scalings < 2 and not _has_imagenet_statistics(_first_arrays(layers)):
            call.arguments["weights"] = None  # only ImageNet's weights bring a second scaling
    elif call.scaling == "none" and not (scalings or names[1].endswith("prestem_normalization")):
        call.arguments["include_preprocessing"] = False


def _given_shape(options: ReadOptions) -> tuple[int | None, ...] | None:
    """Anything but one shape is left for the usual error."""
    match options.input_shapes:
        case [[_, *sizes]] if len(sizes) == 3 and all(type(size) in (int, type(None)) for size in sizes):
            return tuple(sizes)
    return None
