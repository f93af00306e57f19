"""What could change a model's numbers behind kimport's back is followed or refused, never passed over."""

import json

import numpy as np
import pytest

import kimport
from kimport import InputError, KimportWarning
from tests.scripts.two_layers import ARRAYS, START, X, activation_of, write_weights

CLASS = "class C:\n    act = 'tanh'\n"
LIST = "import random\nc = ['tanh', 'relu']\ndef drop(n, items): del items[n]\n"
PARSER = "p = argparse.ArgumentParser()\np.add_argument('--act', default='tanh')\n"

UNKNOWN_SETTINGS = [
    CLASS + "c = C()\nfor key, value in data.items():\n    setattr(c, key, value)\nnet(c.act)",
    CLASS + "    def __init__(self, **given): self.__dict__.update(given)\nnet(C(act='relu').act)",
    CLASS + "mystery.override(C)\nnet(C.act)",
    "class C:\n    def __getattr__(self, key): return 'relu'\nact = getattr(C(), 'act', 'tanh')\nnet(act)",
    "c = {'act': 'tanh'}\nc.update(**data)\nnet(c['act'])",
    "c = {'act': 'tanh'}\ndef tune(): c['act'] = 'relu'\nmystery.run(tune)\nnet(c['act'])",
    "c = ['tanh', 'relu']\ndef tune(): c.reverse()\nmystery.run(tune)\nnet(c[0])",
    "c = ['tanh', 'relu']\ndef tune(): del c[0]\nmystery.run(tune)\nnet(c[0])",
    "c = ['tanh', 'relu']\ndef drop(): c.pop(0)\nmystery.run(lambda: drop())\nnet(c[0])",
    *(
        LIST + f"{definitions}\nmystery.run(tune)\nnet(c[0])"
        for definitions in [
            "def tune(): random.shuffle(c)",
            "from random import shuffle as mix\ndef tune(): mix(c)",
            "def tune():\n    import heapq\n    heapq.heapify(c)",
            "def tune(): list.reverse(c)",
            "def tune(): mystery.reorder(items=c)",
            "def tune(): drop(0, c)",
            "from functools import partial\ntune = partial(drop, 0, c)",
            "def tune(): drop(*[0, c])",
            "def again(items): again(items); drop(items=items, n=0)\ntune = lambda: again(c)",
            "def tune(items=c): random.shuffle(items)",
            "def tune():\n    same = c\n    same.reverse()",
            "every = {'acts': [c]}\ndef tune():\n    for each in every['acts']: random.shuffle(each)",
            "class T:\n    def go(self, items): items.reverse()\nt = T()\ndef tune(): t.go(c)",
            "class T:\n    def go(self): random.shuffle(c)\nt = T()\ndef tune(): t.go()",
            "def acts(): return c\ndef tune(): acts().pop(0)",
            "def same(x): return x\ndef tune():\n    n, items = 0, same(c)\n    items.pop(n)",
            "def each(): yield c\ndef tune():\n    for items in each(): items.pop(0)",
            "every = {'acts': c}\ndef tune(): every.get('acts').pop(0)",
            "def tune(): random.choice([c, []]).pop(0)",
            "class T:\n    @property\n    def acts(self): return c\ndef tune(): T().acts.pop(0)",
            "class T:\n    def __init__(self, x): self.x = x\ndef tune(): getattr(T(c), 'x').pop(0)",
            "def tune():\n    def cut(items): items.pop(0)\n    cut(c)",
            "def tune():\n    def cut(items=c): items.pop(0)\n    cut()",
            "def tune(): (lambda *every: [x.pop(0) for x in every])(c)",
            "def tune(): list(map(lambda items: items.pop(0), [c]))",
            "def tune(): drop(**{'n': 0, 'items': c})",
            "def tune():\n    kept = []\n    kept.append(c or [])\n    kept[0].pop(0)",
            "def tune():\n    cut = c.pop\n    cut(0)",
            "def tune(): mystery.reorder([c])",
            "def tune(): return lambda: c.pop(0)",
            "def tune():\n    if ready: c.pop(0)\nready = False",
            "def tune():\n    for _ in jobs: c.pop(0)\njobs = []",
            "def tune():\n    c.pop(0)\n    sys.exit()",
            "def again(items, other): items.pop(0); again(other, other)\ntune = lambda: again([0], c)",
            "kept = [[0]]\ndef tune():\n    kept[-1].pop(0)\n    kept.append(c)",
            "def wrap(f): return lambda: f()\ntune = wrap(wrap(lambda: c.pop(0)))",
            "class Mine(Layer):\n    def __init__(self, x): super().__init__(); x.pop(0)\n"
            "def tune(): Mine(c)",
            "def tune(row):\n" + "    if row: return\n" * 400 + "    c.pop(0)",
            "class A:\n    def go(self, x): x.pop(0)\nclass B(A):\n    def go(self, x): super().go(x)\n"
            "def tune(): B().go(c)",
            "def fail(): raise KeyError\ndef tune():\n    try: fail()\n    except KeyError: c.pop(0)",
            "def tune():\n    try: data.check()\n    except KeyError: c.pop(0); raise",
            "def tune():\n    try: return 1\n    finally: c.pop(0)",
            "def tune(): assert c.pop(0)",
            "def tune(): data.get('acts', c).pop(0)",
            "def tune(): return {c.pop(0) for _ in data}",
            "def tune(window): window.on_click = lambda: c.pop(0)",
            "def tune(app):\n    @app.route('/')\n    def page(): c.pop(0)",
            "class T:\n    def run(self): c.pop(0)\ndef tune(given=None): (given or T()).run()",
            "class T:\n    def __init__(self, *every): c.pop(0)\ndef tune(*every): T(*every)",
            "def acts(*every): return c\ndef tune(*every): acts(*every).pop(0)",
            "class T:\n    def go(self, row):\n        if row: self.kept.pop(0)\n"
            "        else: self.kept = c\ntune = T().go",
            "class T:\n    def __init__(self, x): self.x = x\n    def go(self): self.x.pop(0)\n"
            "def tune(): [data.apply(T(x).go) for x in [[0]] * 20 + [c]]",
            "import copy\ndef tune(): copy.copy([c])[0].pop(0)",
            "def tune(n):\n    if n: tune(n - 1).pop(0)\n    return c",
            "def tune(app):\n    class Handler:\n        def handle(self): c.pop(0)\n    app.serve(Handler)",
        ]
    ),
    *(
        LIST + f"from threading import Thread\n{call}\nnet(c[0])"
        for call in [
            "Thread(target=drop, args=(0, c)).start()",
            "Thread(target=drop, kwargs={'n': 0, 'items': c}).start()",
            "Thread(target=random.shuffle, args=[c]).start()",
            "data.apply(drop, args=(c,))",
            "data.pool.submit(drop, 0, c)",
            "np.vectorize(drop)(0, c)",
            "random.choice([c, []]).pop(0)",
            "x = c if data.empty else []\nx *= 0",
            "class Handler:\n    def __init__(self): self.x = c\n    def get(self): self.x.pop(0)\n"
            "data.serve(Handler)",
            "import copy\nclass T: pass\nt = T()\nt.x = c\ncopy.copy(t).x.pop(0)",
            "t = Thread(target=lambda: later.pop(0))\nlater = c\nt.start()",
            "data.agg([lambda column: c.pop(0)])",
            "class T(Thread):\n    def run(self): c.pop(0)\nT().start()",
            "class T:\n    def __call__(self, row): c.pop(0)\ndata.apply(T())",
            "from functools import reduce\nreduce(lambda kept, row: kept.insert(0, row), data, c)",
            "data.pool.map(lambda items: np.random.shuffle(items), [c])",
            "def flip(items): items *= 0\ndata.pool.map(flip, [c])",
            "each, at = [[0], c], 0\ndata.register(lambda: each[at].pop(0))\nat = 1",
            "from keras.callbacks import LambdaCallback as Do\ndata.fit(callbacks=[Do(lambda: c.pop(0))])",
        ]
    ),
    CLASS + "    def tune(self): self.act = 'relu'\nc = C()\ndata.apply(c.tune)\nnet(c.act)",
    "def main(act='tanh'):\n    def see(row):\n        nonlocal act\n        act = row\n"
    "    data.apply(see)\n    net(act)\nmain()",
    CLASS + "    def update(self): vars(self)['act'] = 'relu'\nc = C()\nmystery.run(lambda: c.update())\n"
    "net(c.act)",
    CLASS + "def tune(): setattr(C, 'act', 'relu')\nmystery.run(tune)\nnet(C.act)",
    "c = np.zeros(1)\nmystery.run(lambda: np.add(c, 1, out=c))\nact = 'relu' if c[0] else 'tanh'\nnet(act)",
    "c = {}\ndef see(row): c['seen'] = 1\ndata.apply(see)\nact = 'relu' if len(c) else 'tanh'\nnet(act)",
    "c = {'act': 'tanh'}\ndef see(row): c['act'] = row\ndata.apply(see)\n"
    "Sequential([Dense(3, c['act'], input_dim=4), Dense(2)])",
    "c = ['tanh', 'relu']\neval('c.sort()')\nnet(c[0])",
    "act = 'tanh'\ndef see(row):\n    global act\n    act = row\ndata.apply(see)\nnet(act)",
    "act = new = 'tanh'\ndef see(row):\n    global act\n    act = new\ndata.register(see)\nnew = 'relu'\n"
    "Sequential([Dense(3, act, input_dim=4), Dense(2)])",
    "act = 'tanh'\nfrom local_settings import *\nnet(act)",
    "act = 'tanh'\nlocals().update(data)\nnet(act)",
    "act = 'tanh'\nexec open('settings.py').read()\nnet(act)",
    PARSER + "p.set_defaults(**data)\nnet(p.parse_args().act)",
    PARSER + "sys.argv = ['train.py', '--act', 'relu']\nnet(p.parse_args().act)",
    PARSER + "sys.argv.extend(['--act', 'relu'])\nnet(p.parse_args().act)",
    PARSER + "import shlex\nnet(p.parse_args(shlex.split('--act relu')).act)",
    "net(**json.load(open('settings.json')))",
    "mystery.Classifier(net, act='relu')",
    "mystery.search(mystery.Classifier(net), {'model__act': ['relu']})",
    "TRAIN = False\nif TRAIN:\n    net(data.act)",
]


@pytest.mark.parametrize("source", UNKNOWN_SETTINGS)
def test_a_setting_that_may_have_been_changed_is_refused_until_it_is_given(load, source):
    with pytest.raises(InputError, match=r"(?s)train\.py, line \d+.*--argument act=VALUE"):
        load(source)
    assert activation_of(load(source, arguments={"act": "relu"})) == ["relu"]


@pytest.mark.parametrize(
    "change",
    [
        "getattr(m, data.method)(Activation('relu'))",
        "setattr(m.layers[0], data.key, None)",
        "m.layers[0].__setattr__('activation', None)",
        "list(map(m.add, data))",
        "import copy\ncopy.copy(m).layers[0].activation = None",
        "eval('m.add(%s)' % data.layer)",
        "def grow(model):\n    exec('model.add(Activation(\"relu\"))')\ngrow(m)",
        "def grow(): m.add(Activation('relu'))\nmystery.run(grow)",
        "def swap(): m.layers[0].activation = None\nmystery.run(swap)",
        "def swap(model): model.layers[0].activation = None\nmystery.run(lambda: swap(m))",
        "def drop(model): model.pop()\nmystery.run(lambda: drop(m))",
        "def swap():\n    for layer in m.layers: layer.activation = None\nmystery.run(swap)",
        "def swap(): m.get_layer(index=0).activation = None\nmystery.run(swap)",
        "def grow(row, model): model.add(Activation('relu'))\ndata.apply(grow, args=(m,))",
        *(
            f"from tensorflow.keras.callbacks import Callback, LambdaCallback\n{definitions}\n"
            "m.fit(data, callbacks=[swap])"
            for definitions in [
                "class Swap(Callback):\n    def on_epoch_end(self, epoch, logs=None):\n"
                "        if epoch == 3: self.model.layers[0].activation = None\nswap = Swap()",
                "class Swap(Callback):\n    steps = 0\n    def on_epoch_end(self, epoch, logs):\n"
                "        if self.steps: self.model.layers[epoch].activation = None\n"
                "    def on_batch_end(self, batch, logs): self.steps += 1\n"
                "swap = [Swap()]\nif data.empty: swap.append(1)",
                "swap = LambdaCallback(on_train_end=lambda logs: last.add(ReLU()))\nlast = m",
            ]
        ),
        "kept = mystery.Table()\nkept['a'] = m\nkept['b'] = 1\nkept['a'].add(Activation('relu'))",
        "try:\n    m.add(Activation(data.act))\nexcept ValueError:\n    pass",
        "import keras\nif data.empty:\n    keras.layers.ReLU = ELU\nm.add(keras.layers.ReLU())",
    ],
)
def test_a_model_that_may_have_been_changed_is_refused(load, change):
    with pytest.raises(InputError, match=r"line \d+"):
        load(f"m = net()\n{change}\nm.save_weights('w.h5')")


@pytest.mark.parametrize(
    "source",
    [
        "TRAIN = False\nif TRAIN:\n    net('relu')",
        LIST + "import copy\ncopy.copy([c])[0].pop(0)\ncopy.deepcopy([c])[0].pop(0)\nnet(c[0])",
        "def relu_net(act='relu'): return net(act)\nmystery.Classifier(relu_net, epochs=3)",
        "sys.argv = ['']\n" + PARSER.replace("tanh", "relu") + "net(p.parse_args(sys.argv[1:]).act)",
        LIST + "log = []\nmystery.run(lambda: [log.append(c), len(c), np.sort(c), drop(c, log)])\nnet(c[1])",
        LIST + "class G:\n    def __init__(self, x): self.x = x\nmystery.run(lambda: G(c))\nnet(c[1])",
        "c = {'act': 'relu', 'rate': 1}\ndef decay():\n    rate = c['rate']\n    rate /= 2\n"
        "mystery.run(decay)\nnet(c['act'])",
        "class App:\n    count = 0\n    def click(self): self.last = 1; self.count += 1\n"
        "app = App()\napp.model = net('relu')\ndata.apply(app.click)\napp.model.save_weights('w.h5')",
        LIST + "def acts(): return list(c)\nmystery.run(lambda: [acts().pop(), c[:].pop()])\nnet(c[1])",
        LIST + "def tune():\n    def cut(c): c.pop()\n    cut([1])\nmystery.run(tune)\nnet(c[1])",
        LIST + "import threading\nthreading.Thread(target=drop, args=(c, []))\nnet(c[1])",
        "def work(model, log):\n    log.append(1); log[0] += 1; model.get_weights()[0] *= 2\n"
        "    model.optimizer.lr = 1\n"
        "    for layer in model.layers: layer.trainable = False; mystery.log(layer.name)\n"
        "m = net('relu')\ndata.pool.submit(work, m, [])\nm.save_weights('w.h5')",
        "m = net('relu')\nmystery.run(lambda: m.layers.pop())\nm.save_weights('w.h5')",  # that list is a copy
        "from tensorflow.keras.callbacks import Callback\nclass Log(Callback):\n"
        "    def on_epoch_end(self, epoch, logs):\n        self.history.setdefault('loss', []).append(1)\n"
        "        for layer in self.model.layers:\n            if epoch: seen.append(layer)\n"
        "        self.model.stop_training = True; self.model.save('last.h5')\n"
        "seen = []\nnet('relu').fit(data, callbacks=[Log()])",
        "m = net('relu')\ndef tick(): m.predict(data); data.after(10, lambda: tick())\ntick()",
        "m = net()\ndata.at_exit(lambda: m.save_weights('best.h5'))\nm.pop(); m.pop()\nm.add(net('relu'))",
        "acts = iter([1, 0])\nnet('relu' if 0 < next(acts) < 2 and 0 < 1 < 2 < 3 else 'tanh')",
        "get_ipython().run_cell_magic('time', '', 'act = \"relu\"')\nnet(act)",
        "for key, column in data.iteritems(): pass\nnet('relu' if 3 / 2 > 1 else 'tanh')",
        "def old(): return xrange(3)\nnet('relu' if 1 / 255 else 'tanh')",
        "data.cuda(async=True)\nnet('relu' if 3 / 2 > 1 else 'tanh')",
        "for i in xrange(3): pass\nnet('relu' if 3 / 2 == 1 else 'tanh')",
    ],
)
def test_the_script_is_followed(load, source):
    assert activation_of(load(source)) == ["relu"]


def test_what_a_finally_does_after_a_return_counts(load):
    source = "c = ['tanh', 'relu']\ndef f():\n    try: return 0\n    finally: c.pop(0)\nat = f()\nnet(c[at])"
    assert activation_of(load(source)) == ["relu"]


def test_the_usual_callbacks_of_keras_leave_the_model_alone(load):
    source = """
        from tensorflow.keras.callbacks import LambdaCallback, TensorBoard
        def freeze(layer):
            for inner in getattr(layer, 'layers', []): freeze(inner)
        class Report(TensorBoard):
            def __init__(self, model): self.kept = model
            def on_epoch_end(self, epoch, logs):
                self.scores.append(self.model.evaluate(*self.validation_data))
                self.writer.add_summary(mystery.score(self.kept), layers.names)
                self.model.layers[epoch].get_weights()[0].flatten()
                self.model.predict(np.zeros((1, 7, 4)))
                for layer in self.model.layers:
                    if isinstance(layer, Dropout): layer.units = epoch
                freeze(self.model)
        m = Sequential([Dense(3, 'relu'), Dense(2)])
        show = LambdaCallback(on_epoch_end=lambda epoch, logs: mystery.show(m))
        m.fit(data, callbacks=[Report(m), show])
    """
    model = load(source)
    assert model.input_shapes == [(None, 4)]
    assert activation_of(model) == ["relu"]


@pytest.mark.parametrize(
    "source",
    [
        "import tkinter\nclass App(tkinter.Tk):\n    def show(self): self.label.configure(text=self.act)\n"
        "    def on_reset(self): self.act = 'tanh'\n"
        "app = App()\napp.act = 'relu'\ntkinter.Button(app, command=app.show).pack()\nnet(app.act)",
        "c = ['relu']\ndata.map(lambda row: later(c))\ndef later(items): pass\nnet(c[0])",
        "c = {'a': ['relu']}\ndata.map(lambda row: [c[row][0].lower(), data.config.update(c)])\nnet(*c['a'])",
        "c = ['relu']\nmax(data, key=c.count)\nnet(c[0])",
        "import threading\ndef timed(f): return lambda *given: f(*given)\nm = net('relu')\n"
        "threading.Thread(target=timed(lambda model: model.fit(data)), args=(m,))\nm.save_weights('w.h5')",
        "def train():\n    import other\ndata.on_click(train)\nnet('relu')",
        "import keras, tensorflow as tf\nknown = keras.utils.get_custom_objects\n"
        "known()['mine'] = tf.nn.relu\n"
        "data.on_click(lambda: known().update(mine=tf.nn.tanh))\nnet('mine')",
        "drop = Dropout(data.rate)\ndata.map(lambda x: drop(x, training=True))\nnet('relu').add(drop)",
    ],
)
def test_a_callback_leaves_no_trace_of_being_followed(load, tmp_path, source):
    (tmp_path / "other.py").write_text(START + "net().save('other.h5')")
    assert activation_of(load(source)) == ["relu"]


def test_a_name_that_a_callback_has_read_can_still_be_given(load):
    source = "data.map(lambda row: ACT)\nSequential([Dense(3, ACT, input_dim=4), Dense(2)])"
    assert activation_of(load(source, arguments={"ACT": "relu"})) == ["relu"]


@pytest.mark.parametrize("link", ["data.Button(command=page{}).pack()", "if input(): page{}()"])
def test_pages_that_lead_to_one_another_are_not_followed_in_every_order(load, link):
    links = "".join(f"    {link.format(number)}\n" for number in range(8))
    pages = "".join(f"def page{number}():\n{links}" for number in range(8))
    model = load(f"{pages}data.run(page0)\nnet('relu')", limits=kimport.Limits(script_steps=50_000))
    assert activation_of(model) == ["relu"]


def test_what_unknown_data_holds_many_times_is_looked_at_once(load):
    source = """
        rows = [1]
        for _ in range(30): rows = [rows, rows]
        x = rows if data.empty else data
        data.apply(lambda row: x.mean())
        net('relu').fit(x)
    """
    assert activation_of(load(source, limits=kimport.Limits(script_steps=50_000))) == ["relu"]


def test_a_size_is_solved_although_a_callback_goes_by_it(load):
    source = """
        from tensorflow.keras.callbacks import LambdaCallback
        def size(): return len(pd.read_csv('a.csv'))
        hidden = size()
        net(units=7).fit(data, callbacks=[LambdaCallback(lambda *_: [size() for _ in range(hidden)])])
        Sequential([Dense(hidden, 'relu', input_dim=4), Dense(size())]).save_weights('best.h5')
    """
    assert activation_of(load(source)) == ["relu"]


def test_python_2_spreads_through_imports_and_not_through_a_folder(load, weights, tmp_path):
    (tmp_path / "a_model_tool.py").write_text("print 'model'")
    choice = "net('relu' if 3 / 2 == 1 else 'tanh')"
    assert activation_of(load(f"import a_model_tool\n{choice}")) == ["relu"]
    assert activation_of(load(choice)) == ["tanh"]
    assert activation_of(kimport.load(weights, script=tmp_path, engine="onnxruntime")) == ["tanh"]


def notebook(*cells, version="3.7"):
    listed = [{"cell_type": "code", "source": text, "execution_count": count} for count, text in cells]
    return json.dumps({"cells": listed, "metadata": {"language_info": {"version": version}}})


def test_a_notebook_has_the_python_of_its_kernel(load):
    cells = [(1, START), (2, "print 'a slip'"), (3, "net('relu' if 3 / 2 == 1 else 'tanh')")]
    assert activation_of(load(notebook(*cells), "a.ipynb")) == ["tanh"]
    assert activation_of(load(notebook(*cells, version="2.7"), "a.ipynb")) == ["relu"]


@pytest.mark.parametrize("count", [2, None])
def test_a_setting_from_cells_that_ran_out_of_order_is_unknown(load, count):
    cells = [(1, START), (3, "act = 'relu'"), (count, "act = 'tanh'"), (4, "def f(): net(act)"), (5, "f()")]
    with pytest.raises(InputError, match=r"another order.*--argument act=VALUE"):
        load(notebook(*cells), "a.ipynb")
    assert activation_of(load(notebook(*cells), "a.ipynb", arguments={"act": "relu"})) == ["relu"]


def test_the_weights_choose_between_functions_from_cells_that_ran_out_of_order(load):
    def cells(later):
        return notebook((1, START), (2, "def f(): return net()"), (4, "m = f()"), (3, later))

    with pytest.raises(InputError, match="2 of the script's models"):
        load(cells("def f(): return net('relu')"), "a.ipynb")
    assert activation_of(load(cells("def f(): return net('relu', 5)"), "a.ipynb")) == ["tanh"]


def test_a_solved_size_is_placed_where_the_layer_asks_for_it(load):
    model = load(
        notebook((1, START), (2, "\nSequential([Dense(len(data), input_dim=4), Dense(2)])")), "a.ipynb"
    )
    assert "(a.ipynb, cell 2, line 2) is 3" in model.assumptions[1]


def test_options_of_run_are_not_taken_for_defaults(load, tmp_path):
    (tmp_path / "nets.py").write_text(START + PARSER + "net(p.parse_args().act)")
    with pytest.raises(InputError, match="--argument act=VALUE"):
        load(notebook((1, "%run nets.py --act relu")), "a.ipynb")


LAYER = """
COUNT, SCALE = [0], 1.0
class Tally: calls = 0
def bump(counts): counts[0] += 1
def bump_count(): bump(COUNT)
def double():
    global SCALE
    SCALE *= 2
class Mine(Layer):
    def __init__(self):
        super().__init__()
        self.is_first, self.scale, self.seen = True, 1.0, [1.0]
    def call(self, x):
        {}
m = net('relu')
m.add(Mine())
"""


@pytest.mark.parametrize(
    "line",
    [
        "y = 2 * x if self.is_first else x; self.is_first = False; return y",
        "self.seen[0] += 1; return x * self.seen[0]",
        "self.seen.append(1); return x * len(self.seen)",
        "COUNT[0] += 1; return x * COUNT[0]",
        "bump(COUNT); return x * COUNT[0]",
        "bump_count(); return x * COUNT[0]",
        "global SCALE; SCALE *= 2; return x * SCALE",
        "double(); return x * SCALE",
        "Tally.calls += 1; return x * Tally.calls",
    ],
)
def test_a_call_that_depends_on_those_before_it_is_refused(load, line):
    with pytest.raises(InputError, match="one call depends on those before"):
        load(LAYER.format(line))


def test_a_flag_that_changes_no_step_does_no_harm(load):
    assert activation_of(load(LAYER.format("self.is_first = False; return x * 1"))) == ["relu"]


def test_a_layer_is_as_it_was_when_it_was_saved(load):
    source = LAYER.format("return x * self.scale") + "m.save_weights('best.h5')\nm.layers[-1].scale = 5.0"
    assert activation_of(load(source)) == ["relu"]


def test_a_keras_that_builds_graphs_sees_the_globals_of_that_moment(load):
    source = LAYER.format("return x * SCALE") + (
        "def scaled(x): return x * SCALE\nm.add(Lambda(lambda x: scaled(x)))\nSCALE = 3.0\n"
    )
    once = load(source, assume={"keras_version": "2.2.4"})
    assert activation_of(once) == ["relu"]
    np.testing.assert_allclose(load(source).predict(X), 9 * once.predict(X), rtol=1e-5)


def test_epsilon_is_read_when_it_is_used(load):
    source = "from tensorflow.keras.backend import epsilon, set_epsilon\nset_epsilon(1.0)\n"
    assert activation_of(load(source + LAYER.format("return x * epsilon()"))) == ["relu"]


def test_a_mixed_precision_policy_is_told(load):
    source = (
        "from tensorflow.keras import mixed_precision as mp\nmp.set_global_policy(mp.Policy('mixed_float16'))"
    )
    assert any("mixed_float16" in text for text in load(f"{source}\nnet()").assumptions)


def test_predict_step_counts(load):
    source = """
        class Net(Model):
            def __init__(self):
                super().__init__()
                self.first, self.second = Dense(3, 'relu'), Dense(2)
            def call(self, x):
                return self.second(self.first(x)) / 2
            def predict_step(self, data):
                return 2 * self(data, training=False)
        Net()
    """
    assert activation_of(load(source)) == ["relu"]


@pytest.mark.parametrize(
    ("module", "gate"),
    [
        ("keras.layers", "sigmoid"),
        ("keras.layers.recurrent", "hard_sigmoid"),
        ("tensorflow.compat.v1.keras.layers", "hard_sigmoid"),
    ],
)
def test_tensorflow_2_keeps_the_first_lstm_in_some_modules(tmp_path, module, gate):
    rng = np.random.default_rng(0)
    shapes = {"kernel": (4, 8), "recurrent_kernel": (2, 8), "bias": (8,)}
    write_weights(
        tmp_path / "w.h5", {"lstm": {k: rng.normal(size=s).astype("f4") for k, s in shapes.items()}}
    )

    def predict(module, options=""):
        script = f"from {module} import LSTM\nSequential([LSTM(2, {options}input_shape=(5, 4))])"
        (tmp_path / "a.py").write_text(START + script)
        return kimport.load(tmp_path / "w.h5", script=tmp_path / "a.py", engine="onnxruntime").predict(
            X[None]
        )

    np.testing.assert_array_equal(
        predict(module), predict("keras.layers", f"recurrent_activation={gate!r}, ")
    )


def test_a_whole_file_takes_the_class_that_it_was_saved_with(tmp_path):
    layers = [
        {"class_name": "Dense", "config": {"name": "dense_7", "units": 3, "batch_input_shape": [None, 4]}},
        {"class_name": "Mine", "config": {"name": "mine"}},
        {"class_name": "Dense", "config": {"name": "dense_8", "units": 2}},
    ]
    config = {"class_name": "Sequential", "config": {"name": "m", "layers": layers}}
    write_weights(tmp_path / "best.h5", ARRAYS, config)
    define = "import tensorflow as tf\nclass Mine(Layer):\n    def call(self, x): return tf.nn.{}(x)\n".format

    def load(saving):
        (tmp_path / "a.py").write_text(START + define("relu") + saving + define("tanh"))
        return kimport.load(tmp_path / "best.h5", script=tmp_path / "a.py", engine="onnxruntime")

    assert activation_of(load("Sequential([Mine()]).save('best.h5')\n")) == ["relu"]
    with pytest.warns(KimportWarning, match="defines 'Mine' in several ways"):
        load("")

    inside = "def build(k=1):\n    class Mine(Layer):\n        def call(self, x): return k * ReLU()(x)\n"
    (tmp_path / "a.py").write_text(START + inside + "    return Mine()\ndata.Classifier(build)")
    model = kimport.load(tmp_path / "best.h5", script=tmp_path / "a.py", engine="onnxruntime")
    assert activation_of(model) == ["relu"]
