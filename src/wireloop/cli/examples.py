"""`wireloop examples`: the examples, for those who have the package but not the repository."""

import shutil
from pathlib import Path

import click

from wireloop.cli.output import say
from wireloop.errors import BadInputError

INSTALLED_UNDER = "share/wireloop/examples/"


@click.command()
@click.argument("folder", default="examples", type=click.Path(path_type=Path))
def examples(folder: Path) -> None:
    """Copy the examples into a new FOLDER (by default, examples)."""
    from importlib.metadata import files  # Here, since `wireloop --help` imports every command.

    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise BadInputError(f"{folder} cannot be made: {error.strerror}. Name a new folder.") from None
    for file in files("wireloop") or ():
        name = file.as_posix().partition(INSTALLED_UNDER)[2]
        if name and file.suffix != ".pyc":
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            say(shutil.copyfile(file.locate(), folder / name))
