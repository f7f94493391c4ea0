"""Assemble the `ads` command. A subcommand imports what it needs when it runs, so that --help is quick."""

import io
import sys
from typing import Annotated

from typer import Exit, Option

from ads.cli import backups, data, dataspaces, exports, imports, packages, queries, server, services, transactions
from ads.cli.commands import group

app = group("ADS: a database facade with the same guarantees on every backend.", add_completion=True)
for module in (server, data, transactions, queries, exports, imports, backups):
    app.add_typer(module.app)
app.add_typer(dataspaces.app, name="dataspace")
app.add_typer(services.app, name="service")
app.add_typer(services.tokens, name="token")
app.add_typer(services.rights, name="rights")
app.add_typer(dataspaces.listeners, name="listener")
app.add_typer(packages.app, name="package")
app.add_typer(server.system, name="system")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"ads {version('ads-dataspaces')}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    # Under an ASCII locale, printing a stored value would otherwise fail after the command's work is done.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding == "ascii":
        sys.stdout.reconfigure(encoding="utf-8")
