"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
Seed = Annotated[int | None, Option("--seed", help="The seed of the split and of training.")]
Device = Annotated[str | None, Option("--device", help="cpu, cuda, cuda:1, ...; by default a GPU if any.")]
Cache = Annotated[Path | None, Option("--cache", help="Where automatic imports and frozen features go.")]
Resume = Annotated[bool, Option("--resume", help="Continue work that was interrupted.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result at the same place.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
AllowCode = Annotated[
    bool,
    Option(
        "--allow-code", help="Let the run import the Python code that it names, such as your own encoder."
    ),
]
Limit = Annotated[int | None, Option("--limit", min=1, help="Import only the first so many files or scans.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Skip files that can't be read, and list them.")]
