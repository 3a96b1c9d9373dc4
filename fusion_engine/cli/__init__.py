"""The command line: parse, call, print."""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from fusion_engine.basics.errors import AmbiguousError, FusionError, FusionWarning
from fusion_engine.cli import console
from fusion_engine.cli.app import app as _app

MISTAKE = 2
# Their --set takes the options of a reader. That of the other commands takes the keys of a pipeline.
_IMPORTING = ("import", "inspect")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for a mistake that the user can mend, 130 for Ctrl-C."""
    if arguments is None:
        _spare_the_libraries()
    for commands in ("runs", "monitor", "update", "data", "sweep", "live", "checks", "kit"):
        import_module(f"{__name__}.{commands}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A class name that the terminal's encoding lacks must not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", FusionWarning)
        warnings.showwarning = lambda message, *_, **__: console.note(f"Warning: {message}")
        try:
            _app(arguments, prog_name="fusion-engine")
        except SystemExit as stop:
            return int(stop.code or 0)
        except AmbiguousError as error:
            command = (sys.argv[1:] if arguments is None else arguments)[0]
            console.note(f"Error: {error.advice('' if command in _IMPORTING else 'data.reader.')}")
            return MISTAKE
        except FusionError as error:
            console.note(f"Error: {error}")
            return MISTAKE
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            console.note(f"Error: {where}{error.strerror or error}.")
            return MISTAKE
    return 0


def _spare_the_libraries() -> None:
    """Keep the collector from searching their million objects again and again, as they load and at the exit.

    That took a third of a short command. Young garbage is collected as ever.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    atexit.register(gc.freeze)
