"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Config = Annotated[Path, Argument(metavar="FIT.yaml", help="The config.", show_default=False)]
RunConfig = Annotated[Path | None, Option(metavar="FIT.yaml", help="The run's config, if its files have moved.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="A.B.C=VALUE", help="Change a key of the config.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]
