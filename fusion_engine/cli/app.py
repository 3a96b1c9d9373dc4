"""The command line's root. Commands import the engine inside their bodies, so that help is quick."""

from typing import Annotated

import typer

# Plain help, since drawing it with rich would take most of the start-up time.
app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(version("evidential-fusion-engine"))
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["--help", "-h"]})
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Fuse several sensors or views into one answer, with an uncertainty that can be trusted."""
