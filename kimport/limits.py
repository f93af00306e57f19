"""Bounds on what a file may ask for. They lie well above real models; docs/security.md lists them."""

from dataclasses import dataclass, fields

from kimport.errors import InputError, InvalidFileError


class LimitError(InvalidFileError):
    """Work on the file stops at once: nothing more of it is worth reporting."""


@dataclass(frozen=True)
class Limits:
    """Pass `limits=Limits(layers=...)` to `load`, or `--limit layers=...` to a command."""

    weight_bytes: int = 64 << 30  # all arrays of a model together
    expansion: int = 1_000  # bytes declared for each byte stored
    compression: int = 100  # bytes unpacked for each byte of an archive
    config_bytes: int = 128 << 20  # one config, index or vocabulary
    config_values: int = 4_000_000  # keys and values in JSON, YAML or a protobuf message
    config_depth: int = 200  # brackets in JSON or YAML
    members: int = 1_000_000  # arrays, groups or archive members
    layers: int = 100_000  # layer calls, with nested models counted each time they are called
    nesting: int = 32  # models inside models
    operations: int = 2_000_000  # what all layers lower to
    activation_values: int = 1 << 33  # values in one tensor, for one example
    lambda_steps: int = 100_000  # bytecode instructions interpreted for one Lambda
    script_steps: int = 5_000_000  # instructions interpreted in one reading of a script
    script_bytes: int = 4 << 20  # source in a script and all that it imports, without a notebook's outputs
    hdf5_seconds: int = 3  # processor time that libhdf5 may spend on one group or array, besides unpacking

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int) or value < 1:
                raise InputError(f"the limit {field.name} must be a positive integer, not {value!r}")

    def check(self, limit: str, amount: int, what: str) -> None:
        """Refuse `amount` of `what` if it is past the named limit."""
        allowed = getattr(self, limit)
        if amount > allowed:
            raise LimitError(
                f"{what}: {amount:,} is past the limit of {allowed:,}. If you trust the file, raise it "
                f"with --limit {limit}=N or limits=kimport.Limits({limit}=N)."
            )


DEFAULT_LIMITS = Limits()
