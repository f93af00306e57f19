"""Keras's optimizers, from their names or configs, as optax has them."""

from typing import Any

from kimport.dialects.compile_names import name_and_config, plain_name
from kimport.errors import InputError, UnsupportedError, import_extra, nearest

_MOMENTS = {"beta_1": "b1", "beta_2": "b2", "epsilon": "eps"}
_ADAM = {"epsilon": 1e-7}
# For each optimizer: optax's keyword for each of Keras's, and Keras's defaults where optax has others.
_OPTIMIZERS: dict[str, tuple[dict[str, str], dict[str, float]]] = {
    "sgd": ({"momentum": "momentum", "nesterov": "nesterov"}, {"learning_rate": 0.01}),
    "rmsprop": ({"rho": "decay", "epsilon": "eps", "momentum": "momentum", "centered": "centered"}, _ADAM),
    "adagrad": ({"initial_accumulator_value": "initial_accumulator_value", "epsilon": "eps"}, {}),
    "adadelta": ({"rho": "rho", "epsilon": "eps"}, {"rho": 0.95, **_ADAM}),
    "adam": (_MOMENTS, _ADAM),
    "adamw": (_MOMENTS, {"weight_decay": 0.004, **_ADAM}),
    "adamax": (_MOMENTS, _ADAM),
    "nadam": (_MOMENTS, _ADAM),
    "lamb": (_MOMENTS, _ADAM),
}


def make_optimizer(given: Any, learning_rate: float | None) -> Any:
    """From an optax optimizer, a Keras name or a Keras config. `learning_rate` replaces the config's."""
    optax = import_extra("optax", "train")
    if isinstance(given, optax.GradientTransformation):
        if learning_rate is not None:
            raise InputError("an optax optimizer has its own learning rate: leave out learning_rate=")
        return given
    written, config = name_and_config(given)
    if not isinstance(written, str):
        raise InputError(
            f"an optimizer is a Keras name, its config, or an optax optimizer, not {given!r:.200}"
        )
    if (name := plain_name(written)) not in _OPTIMIZERS:
        raise UnsupportedError(
            f"there is no optimizer {written!r}. {nearest(written.lower(), _OPTIMIZERS)} "
            "Pass optimizer= with a name, or an optax optimizer."
        )
    keywords, defaults = _OPTIMIZERS[name]
    config = {"learning_rate": config.get("lr", defaults.get("learning_rate", 0.001)), **config}
    config = {**defaults, **config, **({} if learning_rate is None else {"learning_rate": learning_rate})}

    def number(key: str) -> Any:
        if not isinstance(value := config.get(key, 0), int | float):
            advice = "Pass learning_rate= or optimizer=."
            raise UnsupportedError(f"the optimizer's {key} must be a number, not {value!r:.100}. {advice}")
        return value

    rate, slowing, shrinking = number("learning_rate"), number("decay"), number("weight_decay")
    options = {theirs: number(ours) for ours, theirs in keywords.items() if ours in config}
    make = optax.amsgrad if config.get("amsgrad") else optax.adam if name == "adamw" else getattr(optax, name)
    steps = {
        "clipnorm": lambda limit: optax.stateless_with_tree_map(
            lambda gradient, _: optax.projections.projection_l2_ball(gradient, limit)
        ),
        "global_clipnorm": optax.clip_by_global_norm,
        "clipvalue": optax.clip,
    }
    return optax.chain(
        *(step(number(key)) for key, step in steps.items() if config.get(key)),
        make(lambda count: rate / (1 + slowing * count), **options),
        *([optax.add_decayed_weights(-rate * shrinking)] if shrinking else []),
    )
