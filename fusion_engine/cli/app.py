"""The command line's root. Commands import the engine inside their bodies, so that help is quick."""

import typer

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
