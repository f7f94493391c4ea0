"""The commands about the service itself."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ads.cli import output
from ads.cli.commands import Call, command, fail, group

if TYPE_CHECKING:
    from ads.client import Backend

app = group()
system = group("Look after the system instance.")
DataDir = Annotated[Path, Option(metavar="DIR", envvar="ADS_DATA_DIR", help="Holds SQLite files and admin.token.")]


@app.command()
def serve(
    config: Annotated[Path | None, Option(metavar="FILE", help="A dataconfig.xml. Default: one SQLite file.")] = None,
    data_dir: DataDir = Path("ads-data"),
    host: Annotated[str, Option(help="Anything but loopback needs TLS or --behind-proxy.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8642,
    workers: Annotated[int, Option(min=1, max=256, help="Processes that serve the port.")] = 1,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="The certificate chain, in PEM.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its private key, in PEM.")] = None,
    behind_proxy: Annotated[bool, Option("--behind-proxy", help="A proxy in front does TLS.")] = False,
) -> None:
    """Run the service until SIGTERM or Ctrl-C."""
    from ads.model.errors import StartError
    from ads.server.address import Address
    from ads.server.launch import launch

    try:
        launch(config, data_dir, Address(host, port, tls_cert, tls_key, behind_proxy), workers)
    except StartError as error:
        fail(str(error))


@app.command()
def check(
    config: Annotated[Path, Argument(metavar="FILE", help="A dataconfig.xml.")],
    data_dir: DataDir = Path("ads-data"),
    json: Annotated[bool, Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Check a config file, and try each of its backends."""
    from ads.model.errors import StartError
    from ads.server.check import check_config

    try:
        findings = check_config(config, data_dir)
    except StartError as error:
        fail(str(error))
    output.print_list(json, findings, ("PART", "RESULT"), lambda each: (each.part, each.problem or "ok"))
    raise Exit(any(each.problem for each in findings))


@command(app)
def backends(call: Call) -> None:
    """List a running service's database instances. Fails if one is down."""
    found = call.client.admin.backends()

    def row(it: "Backend") -> tuple[str, ...]:
        return it.id, it.name, it.plugin, it.version, "up" if it.available else "DOWN", "system" * it.is_system

    output.print_list(call.json, found, ("ID", "NAME", "PLUGIN", "VERSION", "STATE", "ROLE"), row)
    raise Exit(not all(each.available for each in found))


@command(system)
def move(
    call: Call, instance: Annotated[str, Argument(metavar="INSTANCE", help="Its id, in every node's config.")]
) -> None:
    """Move the services, tokens, claims and packages to another instance, while ADS serves."""
    has_moved = call.client.admin.move_system(instance)
    told = f'{instance} is now the system instance. Say system-instance="{instance}" in every node\'s config file.'
    call.show({"system_instance": instance, "moved": has_moved}, told if has_moved else f"{instance}: unchanged.")
