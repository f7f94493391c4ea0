"""These commands back up and restore."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ads.cli import output
from ads.cli.commands import STANDARD_STREAM, Call, InputFile, Instance, Owner, command, fail, group, open_input

if TYPE_CHECKING:
    from ads.client import Dataspace, Deployment, Package, Service
    from ads.client.backups import Contents

app = group()
OWNER_ONLY = 0o600
Only = Annotated[str | None, Option("--dataspace", "-d", metavar="NAME", help="Just this one, and no services.")]


@command(app, destroys=True)
def backup(
    call: Call,
    file: Annotated[Path, Argument(metavar="FILE", help="- is standard output.")],
    dataspace: Only = None,
    owner: Owner = None,
) -> None:
    """Write the installation, or one dataspace, to a file as it is at one moment."""
    from ads.cli.files.file_io import atomic_write

    is_piped = file == STANDARD_STREAM
    if is_piped and sys.stdout.isatty():
        fail("a backup is not text; name a file, or pipe it somewhere")
    if not is_piped and file.is_file():
        call.confirm(f"Overwrite {file}?")
    with (
        nullcontext(sys.stdout.buffer) if is_piped else atomic_write(file, OWNER_ONLY) as sink,
        output.progress("Bytes backed up") as report,
    ):
        size = call.client.admin.backup(sink, dataspace, owner=owner, on_progress=report)
    if not is_piped:
        what = dataspace or "the installation"
        call.show({"file": str(file), "bytes": size}, output.printable(f"Backed up {what} to {file}: {size:,} bytes."))


@command(app, destroys=True)
def restore(
    call: Call,
    file: InputFile,
    dataspace: Only = None,
    owner: Owner = None,
    new_name: Annotated[str | None, Option("--as", metavar="NAME", help="Under another name.")] = None,
    instance: Instance = None,
    replace: Annotated[bool, Option("--replace", help="In place of dataspaces that exist.")] = False,
    check: Annotated[bool, Option("--check", help="Only check the file, and list it; needs no service.")] = False,
) -> None:
    """Restore what a backup holds. Changes nothing unless the whole file is sound."""
    from ads.client import Dataspace, backups

    if check and (dataspace or owner or new_name or instance or replace):
        fail("--check looks at the whole file, and goes with no other option")
    if replace and file == STANDARD_STREAM and not call.yes:
        fail("--replace from standard input needs --yes")
    with open_input(file) as source:
        size = None
        if check or source.seekable():
            contents = backups.check(source)
            if check:
                return _show_contents(call, contents)
            size = source.tell()
            source.seek(0)
        if replace:
            call.confirm("Replace the dataspaces that exist, and lose what was written to them since the backup?")
        with output.progress("Bytes restored", size) as report:
            done = call.client.admin.restore(
                source,
                dataspace,
                owner=owner,
                new_name=new_name,
                instance_id=instance,
                replace=replace,
                on_progress=report,
            )
    lines = [*map(_restored, done)] or ["The backup holds nothing new."]
    if paused := [it.name for it in done if isinstance(it, Dataspace) and any(each.paused for each in it.listeners)]:
        lines.append(
            f"The backup is from another installation, so the listeners of {', '.join(paused)} are paused. "
            "`ads resume` starts them."
        )
    return call.show(done, "\n".join(lines))


@command(app)
def resume(
    call: Call,
    dataspace: Annotated[str | None, Argument(metavar="[DATASPACE]", help="Default: all.")] = None,
    owner: Owner = None,
) -> None:
    """Start the listeners that a restore from another installation left paused."""
    resumed = call.client.admin.resume(dataspace, owner=owner)
    call.show(resumed, "\n".join(f"{each.name}: resumed." for each in resumed) or "Nothing is paused.")


def _show_contents(call: Call, contents: "Contents") -> None:
    from msgspec.structs import asdict

    facts = {
        "time": contents.time,
        "installation": contents.installation,
        "services": contents.services or None,
        "packages": contents.packages or None,
        "deployments": contents.deployments or None,
    }
    call.show({"whole": True, **asdict(contents)}, f"The backup is whole.\n{output.facts(facts)}")
    if contents.dataspaces and not call.json:
        output.print_list(
            False,
            contents.dataspaces,
            ("DATASPACE", "OWNER", "TYPE", "INSTANCE", "ENCRYPTED", "LISTENERS", "BYTES"),
            lambda it: (it.name, it.owner, it.data_type, it.instance_id, "yes" * it.encrypted, it.listeners, it.size),
        )


def _restored(each: "Dataspace | Service | Package | Deployment") -> str:
    from ads.client import Dataspace, Package, Service

    if isinstance(each, Dataspace):
        return f"{each.name}: restored to {each.instance_id}."
    if isinstance(each, Service):
        return f"{each.name}: registered."
    return f"{each.label}: uploaded." if isinstance(each, Package) else f"{each.service}: deployed."
