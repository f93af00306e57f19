"""How the networks of `keras.applications` were built in an era. Their scripts read these as `release`."""

from collections.abc import Collection

from kimport.dialects.era_detection import Era, Release

# Standalone Keras and tf.keras on one line, by the Keras 2 whose networks each had. Keras 2.2.3 and later
# took the newest keras_applications package, which is 1.0.8.
_STANDALONE_IN_TENSORFLOW = (2, 2, 4)


def application_release(era: Era, names: Collection[str]) -> dict[str, object]:
    """`names` are those of the weights file's layers. They settle what a version number leaves open."""
    at = _position(era)
    facts: dict[str, object] = {
        "is_keras1": era.is_early,
        "has_slashes_in_names": at < (3,),
        "has_early_head_names": at < (2, 3),  # fc1000, probs, Logits and act_softmax became "predictions"
        "has_later_model_names": at >= (3, 4),
        "has_relu_layer": at >= (2, 2, 1),
        "has_hard_swish": at >= (3,),
        "has_scale_layer": at >= (2, 12),  # in place of InceptionResNetV2's Lambda
        "top_takes_any_size": (2,) <= at < (2, 2, 4),  # of Inception and Xception
        "pads_for_strides": at >= (2, 2, 3),  # in place of "same", in MobileNetV2 and NASNet
        "has_caffe_resnet50": era.is_standalone or era.before("tf.keras", 1, 15),
        "resnet_stem": "padded" if at >= (2, 1, 5) else "same" if at >= (2, 0, 7) else "padded_without_name",
        "resnet_pads_pool": at >= (2, 2, 3),
        # A 7x7 average, before the global one came.
        "resnet_window_pool": "never" if at >= (2, 2, 3) else "in_top" if at >= (2, 2) else "always",
        "densenet_ends_in_relu": at >= (2, 2, 3),
        "densenet_pools_windows": at < (2, 1, 4),
        "mobilenet_padding": "at_end" if at >= (2, 2, 1) else "around" if at >= (2, 1, 5) else "same",
        "mobilenet_pads_stem": at < (2, 5),
        "mobilenet_reshapes_pool": at < (2, 7),
        "mobilenet_ends_in_reshape": at < (2, 2, 4),
        "mobilenet_v3_centers": at >= (2, 5),  # its input, which it first scaled to 0 to 1
        # Its last convolution: on every pixel, after a pooling, or only in the top.
        "mobilenet_v3_ending": "in_top" if at >= (2, 8) else "pooled" if at >= (2, 6) else "wide",
        "efficientnet_rescales_again": at >= (2, 9),
        # Its name, where that was done by an operation rather than a layer.
        "efficientnet_operation": (
            "tf.math.truediv" if at[:2] == (2, 9) else "tf.math.multiply" if (2, 16) <= at < (3,) else None
        ),
        "efficientnet_v2_drops_blocks": at >= (2, 9),
        "convnext_activates_head": at >= (2, 13),
        "convnext_starts_at_source": at < (3, 9),  # passing over the layers that made its `input_tensor`
    }
    if "bn_conv1" in names or "conv2_block1_3_conv" in names:
        facts["has_caffe_resnet50"] = "bn_conv1" in names
    if at[:2] == (2, 4) and ("conv1_relu" in names or "Conv1_relu" in names):  # TensorFlow 2.3 or 2.4
        facts["mobilenet_pads_stem"] = "conv1_pad" in names or "Conv1_pad" in names
    return facts


def open_facts(era: Era) -> set[str]:
    """TensorFlow 1.9 to 1.12 record one version. These facts changed among them, and change the numbers."""
    facts = {"resnet_pads_pool", "densenet_ends_in_relu", "mobilenet_padding"}
    return facts if era.before("tf.keras", 1, 13) else set()


def _position(era: Era) -> Release:
    if era.lineage == "keras2":
        return min(era.release, _STANDALONE_IN_TENSORFLOW)
    if era.before("tf.keras", 2, 2):
        return _STANDALONE_IN_TENSORFLOW
    if era.lineage == "tf.keras":
        return min(max(era.release, (2, 3)), (2, 99))
    return era.release
