"""What a script means, around unknowns. Each builds Dense(3) and Dense(2) on four features."""

import json

import pytest

import kimport
from kimport import InputError, InvalidFileError, KimportWarning
from tests.scripts.two_layers import START, activation_of

RELU = [
    "model = net(**{'act': 're' + 'lu'})",
    "def main():\n    net('relu').fit(data)",
    "class A:\n    act = 'tanh'\nclass B(A):\n    @property\n    def act(self): return 'relu'\nnet(B().act)",
    "p = argparse.ArgumentParser()\np.add_argument('--the-act', default='relu')\nnet(p.parse_args().the_act)",
    "act = 'relu'\nif data.empty:\n    act = 'tanh'\n    sys.exit()\nnet(act)",
    "act = 'relu'\nfor row in data:\n    act = 'relu'\n    total = row\nnet(act)",
    "act = 'tanh'\ndef change():\n    global act\n    act = 'relu'\nchange()\nnet(act)",
    "for i in range(10**9):\n    data.append(i)\nwhile True:\n    net('relu').fit(data)",
    "if os.path.exists('a'):\n    m = pd.read_pickle('a')\nelse:\n    m = net('relu')\nm.fit(data)\nnet()",
    "net().save_weights('last.h5')\nnet('relu').save_weights(os.path.join(data.folder, 'best.h5'))",
    "m = net('relu')\nm.save_weights('w.h5')\nmystery.change(m)",
    "m = net('relu')\njson.dump(m.to_json(), open('m.json'))\nnet(units=5)",
    "m = net('relu')\nm.add(Activation('softmax'))\nm.pop()",
    "Sequential([Dense(len(data) + 1, 'relu', input_shape=data.shape[1:]), Dense(data.y.nunique())])",
    "x = Input((data.shape[1],))\ny = Dense(x.shape[1] - 1, 'relu')(x)\nModel(x, Dense(2)(y))",
    "net([a for a in ('tanh', 'relu') if a > 'a'][-1] if 1 < 2 < 3 else None)",
]


@pytest.mark.parametrize("source", RELU)
def test_the_script_is_followed(load, source):
    assert activation_of(load(source)) == ["relu"]


UNKNOWN = [
    "act = data.act\nnet(act)",
    "act = 'relu' if data.empty else 'tanh'\nnet(act)",
    "act = 'tanh'\nfor row in data:\n    act = 'relu'\nnet(act)",
    "act = a = b = 'tanh'\nwhile data.more():\n    act, a, b = a, b, 'relu'\nnet(act)",
    "act = 'tanh'\ntry:\n    open('x')\n    act = 'relu'\nexcept OSError:\n    pass\nnet(act)",
    "def pick():\n    if data.empty:\n        return 'relu'\n    return 'tanh'\nact = pick()\nnet(act)",
    "acts = ['tanh']\nif data.empty:\n    acts.insert(0, 'relu')\nnet(acts[0])",
    "acts = ['tanh', 'relu']\nnp.random.shuffle(acts)\nnet(acts[0])",
    "c = {'act': 'tanh'}\nc.update(json.load(open('c.json')))\nnet(c['act'])",
    "c = {'act': 'tanh'}\nmystery.tune([c])\nnet(c['act'])",
    "class C:\n    act = 'tanh'\nc = C()\nif data.empty:\n    c.act = 'relu'\nnet(c.act)",
    "c = argparse.Namespace(act='tanh')\nvars(c)['act'] = 'relu'\nnet(c.act)",
    "act = 'tanh'\nexec(open('settings.py').read())\nnet(act)",
    "p = argparse.ArgumentParser()\np.add_argument('--act')\nnet(p.parse_args().act)",
    "for act in ['tanh', 'relu']:\n    if data.good(act):\n        break\nnet(act)",
]


@pytest.mark.parametrize("source", UNKNOWN)
def test_an_unknown_setting_is_refused_until_it_is_given(load, source):
    with pytest.raises(InputError, match=r"(?s)train\.py, line \d+.*--argument act=VALUE"):
        load(source)
    assert activation_of(load(source, arguments={"act": "relu"})) == ["relu"]


@pytest.mark.parametrize(
    "change",
    [
        "mystery.change(m)",
        "if data.empty:\n    m.add(Activation('relu'))",
        "for _ in data:\n    m.add(Activation('relu'))",
        "m.add(mystery.Layer())",
        "m.layers[0].activation = None",
        "m.layers[data.index].activation = None",
        "[m, None][data.index].add(Activation('relu'))",
    ],
)
def test_a_model_that_may_have_been_changed_is_refused(load, change):
    with pytest.raises(InputError, match=r"line \d+"):
        load(f"m = net()\n{change}\nm.save_weights('w.h5')")


def test_models_that_fit_and_differ_are_listed_for_the_builder(load):
    source = "first, second = net(), net('relu')"
    with pytest.raises(InputError, match=r"(?s)2 of the script's models.*--builder.*'first'.*'second'"):
        load(source)
    assert activation_of(load(source, builder="second")) == ["relu"]
    with pytest.raises(InputError, match="no function, class or variable 'third'"):
        load(source, builder="third")
    with pytest.raises(InputError, match="no parameter or variable 'acts'"):
        load(source, builder="second", arguments={"acts": 1})


def test_the_nearest_misfit_is_shown_and_other_sizes_of_a_builder_warn(load):
    with pytest.raises(InputError, match=r"nearest is 'm'.*\(4, 5\).*\(4, 3\)"):
        load("net = None\nm = Sequential([Dense(5, input_dim=4), Dense(2)])")
    with pytest.warns(KimportWarning, match="units=3 in net"):
        assert activation_of(load("net('relu', 5)")) == ["relu"]


def test_a_notebook_with_magics_and_a_second_file(load, tmp_path):
    (tmp_path / "nets.py").write_text(START)
    cells = [
        "!pip install x\n%matplotlib inline\n%run nets.py",
        "act = 'tanh'",
        "not Python (",
        "%%time\nact = 'relu'",
    ]
    notebook = {"cells": [{"cell_type": "code", "source": cell} for cell in [*cells, "%time m = net(act)"]]}
    model = load(json.dumps(notebook), "train.ipynb")
    assert activation_of(model) == ["relu"]
    assert "nets.py (SHA-256" in model.assumptions[0]


def test_nothing_is_run_and_the_work_is_bounded(load, tmp_path):
    load(f"open({str(tmp_path / 'made')!r}, 'w').write('x')\nos.mkdir({str(tmp_path / 'made')!r})\nnet()")
    assert not (tmp_path / "made").exists()
    with pytest.raises(InvalidFileError, match="script_steps"):
        load("def f(n): return n and f(n - 1) + f(n - 1)\nf(40)", limits=kimport.Limits(script_steps=5000))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("return x * data.scale", "--argument scale=VALUE"),
        ("return x if x[0, 0] > 0 else -x", "branches on a tensor"),
        ("self.count += 1; return x * self.count", "one call depends on those before"),
    ],
)
def test_a_call_that_cannot_be_fixed_is_refused(load, line, cause):
    with pytest.raises(InputError, match=cause):
        load(f"""
            class Mine(Layer):
                def __init__(self):
                    super().__init__()
                    self.count = 0
                def call(self, x):
                    {line}
            m = net()
            m.add(Mine())
        """)


@pytest.mark.parametrize(("version", "name"), [("2.6.0", "conv_lst_m2d"), ("2.7.0", "conv_lstm2d")])
def test_a_built_in_layer_is_named_as_its_release_named_it(load, version, name):
    layers = "Reshape((1, 2, 2, 1), input_shape=(4,)), ConvLSTM2D(1, 1), Flatten()"
    script = f"net('relu' if Sequential([{layers}]).layers[1].name == {name!r} else 'tanh')"
    assert activation_of(load(script, assume={"keras_version": version})) == ["relu"]
