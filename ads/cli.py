"""The `ads` command. What a subcommand needs is imported when it runs, so that --help is quick."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """ADS: a database facade with the same guarantees on every backend."""


@app.command()
def serve(
    config: Annotated[Path | None, Option(metavar="FILE", help="A dataconfig.xml. Default: one SQLite file.")] = None,
    data_dir: Annotated[Path, Option(metavar="DIR", help="Holds SQLite files and admin.token.")] = Path("ads-data"),
    host: Annotated[str, Option(help="Anything but loopback needs TLS or --behind-proxy.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8642,
    workers: Annotated[int, Option(min=1, max=256, help="Processes that serve the port.")] = 1,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="The certificate chain, in PEM.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its private key, in PEM.")] = None,
    behind_proxy: Annotated[bool, Option("--behind-proxy", help="A proxy in front does TLS.")] = False,
) -> None:
    """Run the service until SIGTERM or Ctrl-C."""
    from ads.model.errors import StartError
    from ads.serve.address import Address
    from ads.serve.launch import launch

    try:
        launch(config, data_dir, Address(host, port, tls_cert, tls_key, behind_proxy), workers)
    except StartError as error:
        typer.echo(f"ads: {error}", err=True)
        raise typer.Exit(1) from None
