"""The arguments and options that several commands share."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

_CACHE = "FUSION_ENGINE_CACHE"


def _use_cache(context: Context, folder: Path | None) -> Path | None:
    """Make it the default for this command, since reading a pipeline may already unpack its zips."""
    if folder:
        before = os.environ.get(_CACHE, "")
        context.call_on_close(partial(os.environ.__setitem__, _CACHE, before))
        os.environ[_CACHE] = str(folder)
    return folder


PipelineFile = Annotated[Path, Argument(metavar="PIPELINE", help="A pipeline's YAML file.")]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="The folder of a trained model.")]
Sources = Annotated[list[Path], Argument(metavar="DATA...", help="Files, folders or a store.")]
Data = Annotated[
    list[Path] | None,
    Option("--data", metavar="PATH", help="A file, folder or store, in place of data.path. Repeatable."),
]
Out = Annotated[Path | None, Option("--out", help="The folder to write; by default a new one under runs/.")]
Sets = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a key, as in train.epochs=5. Repeatable."),
]
ReaderSets = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="A reader's option (size=128), the reader (reader=table) or the window (window.length_s=2).",
    ),
]
Seed = Annotated[int | None, Option("--seed", help="The seed of the split and of training.")]
Device = Annotated[str | None, Option("--device", help="cpu, cuda, cuda:1, ...; by default a GPU if any.")]
Cache = Annotated[
    Path | None,
    Option(
        "--cache", callback=_use_cache, help="Where automatic imports, unpacked zips and frozen features go."
    ),
]
Resume = Annotated[bool, Option("--resume", help="Continue work that was interrupted.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result at the same place.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
AllowCode = Annotated[
    bool,
    Option(
        "--allow-code", help="Let the run import the Python code that it names, such as your own encoder."
    ),
]
Limit = Annotated[
    int | None, Option("--limit", min=1, help="Import only so many samples, from all over the source.")
]
SkipBad = Annotated[bool, Option("--skip-bad", help="Skip files that can't be read, and list them.")]
