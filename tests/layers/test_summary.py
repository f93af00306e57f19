import kimport
from tests.models import layer, sequential, write_model


def test_each_layer_shows_its_telling_settings(tmp_path):
    inner = sequential([None, 6], layer("Dropout", "drop", rate=0.25), layer("Dense", "hidden", units=3))
    inner["config"] |= {"name": "base", "trainable": False}
    reader = layer("GRU", "gru", units=3, activation="relu")
    defaults = {"dilation_rate": [1], "padding": "valid", "activation": "linear", "use_bias": True}
    config = sequential(
        [None, 9, 4],
        layer("Conv1D", "conv", filters=5, kernel_size=[3], strides=[2], trainable=False, **defaults),
        layer("Bidirectional", "both", layer=reader, merge_mode="concat"),
        inner,
        layer("Dense", "out", units=2, activation="softmax"),
    )
    info = kimport.inspect(write_model(tmp_path, config))
    assert {row.name: row.settings_text for row in info.layers if row.settings_text} == {
        "conv": "filters=5, kernel_size=3, strides=2, activation=linear, frozen",
        "both": "layer=GRU, units=3, activation=relu",
        "base": "frozen",
        "base/drop": "rate=0.25",
        "base/hidden": "units=3, activation=linear, frozen",
        "out": "units=2, activation=softmax",
    }
    assert info.to_dict()["layers"][-1]["settings"] == {"units": 2, "activation": "softmax"}
    assert "8  units=2, activation=softmax" in info.summary()
