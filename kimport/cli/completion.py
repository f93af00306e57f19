"""kimport completion"""

import click

from kimport.cli.command import Command, print_result

_EXAMPLES = """
  eval "$(kimport completion bash)"    in ~/.bashrc
  eval "$(kimport completion zsh)"     in ~/.zshrc
  kimport completion fish > ~/.config/fish/completions/kimport.fish
"""


@click.command(cls=Command, examples=_EXAMPLES)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script that makes a shell complete commands and flags."""
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    kind = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    script = kind(
        click.get_current_context().find_root().command, {}, "kimport", "_KIMPORT_COMPLETE"
    ).source()
    print_result({"shell": shell, "script": script}, script)
