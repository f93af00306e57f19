"""kimport completion"""

import click

from kimport.cli import terminal
from kimport.cli.command import Command, wants_json

_EXAMPLES = """\b
Examples:
  eval "$(kimport completion bash)"    in ~/.bashrc
  eval "$(kimport completion zsh)"     in ~/.zshrc
  kimport completion fish > ~/.config/fish/completions/kimport.fish
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script that makes a shell complete commands and flags."""
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    kind = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    script = kind(
        click.get_current_context().find_root().command, {}, "kimport", "_KIMPORT_COMPLETE"
    ).source()
    if wants_json():
        terminal.print_json({"shell": shell, "script": script})
    else:
        click.echo(script)
