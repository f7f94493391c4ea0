"""These commands manage packages and deployments."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ads.cli import output
from ads.cli.commands import Call, command, fail, group

if TYPE_CHECKING:
    from ads.client import Package, Plan

app = group("Upload packages of tools, and deploy them.")

Label = Annotated[str, Argument(metavar="PACKAGE", help="NAME, or NAME@NUMBER for one upload.")]
Name = Annotated[str | None, Option("--name", metavar="NAME", help="Default: that of the zip or folder.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only show the plan. Fails if anything blocks it.")]
Digest = Annotated[str | None, Option(help="Of a dry run: go on only if the plan is still that one.")]


@command(app)
def upload(call: Call, path: Annotated[Path, Argument(metavar="ZIP_OR_FOLDER")], name: Name = None) -> None:
    """Check a package and store it, without deploying it."""
    package = _upload(call, path, name)
    call.show(package, f"{package.label}: {'uploaded' if package.action == 'created' else 'was there already'}.")


def _upload(call: Call, path: Path, name: str | None) -> "Package":
    with output.progress("Bytes uploaded") as report:
        return call.client.admin.upload_package(path, name, on_progress=report)


@command(app, "list")
def list_packages(call: Call) -> None:
    """List the packages."""

    def row(each: "Package") -> tuple[object, ...]:
        services, deployed = [it.service for it in each.tools], [it.service for it in each.tools if it.deployed]
        status = "yes" if deployed == services else deployed or "no"
        return each.label, each.uploaded, f"{each.size:,}", status, services

    header = "PACKAGE", "UPLOADED", "BYTES", "DEPLOYED", "SERVICES"
    output.print_list(call.json, call.client.admin.packages(), header, row)


@command(app)
def deployments(call: Call) -> None:
    """List the deployed services, with or without a package."""
    output.print_list(
        call.json,
        call.client.admin.deployments(),
        ("SERVICE", "PACKAGE", "SINCE", "DATASPACES"),
        lambda each: (each.service, each.package or "-", each.since, each.dataspaces),
    )


@command(app)
def show(call: Call, label: Label) -> None:
    """Show a package's tools and their manifests."""
    package = call.client.admin.package(label)
    sections = [output.facts({"package": package.label, "uploaded": package.uploaded, "digest": package.digest})]
    for tool in package.tools:
        facts = {
            "service": tool.service,
            "deployed": "yes" if tool.deployed else "no",
            "dataspaces": [f"{name} {version or ''}".strip() for name, version in tool.dataspaces.items()],
            "archives": [f"{each.name} ({each.size:,} bytes)" for each in tool.archives],
        }
        lines = (tool.manifest or "").expandtabs(4).split("\n")
        sections += [output.facts(facts), "\n".join(f"  {output.printable(line)}".rstrip() for line in lines)]
    call.show(package, "\n\n".join(sections))


@command(app, destroys=True)
def deploy(
    call: Call,
    source: Annotated[str, Argument(metavar="PACKAGE", help="A zip or a folder; else NAME or NAME@NUMBER.")],
    name: Name = None,
    dry_run: DryRun = False,
    digest: Digest = None,
) -> None:
    """Show what deploying a package would do, and once confirmed do all of it or none."""
    from ads.client import AdsError

    admin = call.client.admin
    is_path = bool(source) and (Path(source).exists() or "/" in source or source.lower().endswith(".zip"))
    if name and not is_path:
        fail(f"--name is for a zip or a folder, and there is none at {source}")
    uploaded = _upload(call, Path(source), name) if is_path else None
    try:
        plan = admin.deploy(uploaded.label if uploaded else source, dry_run=True)
        assert plan.package
        if _is_confirmed(call, plan, f"Deploy {plan.package}?", dry_run, digest):
            _show_done(call, admin.deploy(plan.package, digest=plan.digest), f"{plan.package}: deployed.")
            uploaded = None
    finally:
        if uploaded and uploaded.action == "created":
            with suppress(AdsError):  # The removal fails if the package was deployed after all.
                admin.remove_package(uploaded.label)


@command(app, destroys=True)
def undeploy(
    call: Call,
    label: Annotated[str | None, Argument(metavar="[PACKAGE]")] = None,
    service: Annotated[str | None, Option("--service", metavar="SERVICE", help="In place of a package.")] = None,
    delete_data: Annotated[
        bool, Option("--delete-data", help="Also its private dataspaces marked delete-on-undeployment.")
    ] = False,
    dry_run: DryRun = False,
    digest: Digest = None,
) -> None:
    """Take away the rights, listeners and archives of a package's services."""
    if bool(label) == bool(service):
        fail("name a package, or one service with --service")
    admin = call.client.admin
    plan = admin.undeploy(label, service=service, delete_data=delete_data, dry_run=True)
    offered = ", ".join(each.subject for each in plan.effects if each.kind == "offer")
    if offered and not (dry_run or call.yes or digest or plan.blockers):
        with suppress(typer.Abort):
            if delete_data := typer.confirm(output.printable(f"Also delete {offered}, with all data?"), err=True):
                plan = admin.undeploy(label, service=service, delete_data=True, dry_run=True)
    if _is_confirmed(call, plan, f"Undeploy {label or service}?", dry_run, digest):
        done = admin.undeploy(label, service=service, delete_data=delete_data, digest=plan.digest)
        _show_done(call, done, f"{label or service}: undeployed.")


@command(app, destroys=True)
def delete(call: Call, label: Label) -> None:
    """Delete one upload of a package, or without a number all. None of them may be deployed."""
    call.client.admin.package(label)  # Fail before asking if there is no such package.
    call.confirm(f"Delete {label}?" if "@" in label else f"Delete every upload of {label}?")
    removed = [each.label for each in call.client.admin.remove_package(label)]
    call.show({"removed": removed}, f"{output.cell(removed)}: deleted.")


def _is_confirmed(call: Call, plan: "Plan", question: str, dry_run: bool, digest: str | None) -> bool:
    """Show the plan and ask to go on. With --json, only the last plan goes to standard output."""
    if dry_run or plan.blockers:
        call.show(plan, _plan_text(plan) + f"\nDigest: {plan.digest}" * (not plan.blockers))
    elif not (call.json and call.yes):
        typer.echo(_plan_text(plan), err=call.json)
    if plan.blockers:
        fail("the plan is blocked, and nothing was changed")
    if digest not in (None, plan.digest):
        fail("the plan has changed since that dry run, and nothing was changed")
    if not dry_run:
        call.confirm(question)
    return not dry_run


def _plan_text(plan: "Plan") -> str:
    by_subject = defaultdict(list)
    for effect in plan.effects:
        by_subject[effect.subject].append(f"  {'!' if effect.caution else ' '} {effect.text}")
    lines = [line for subject, texts in by_subject.items() for line in (subject, *texts)]
    if any(effect.caution for effect in plan.effects):
        lines.append("Look twice at the lines marked !")
    if plan.blockers:
        lines += ["Blocked by", *(f"    {each.subject}: {each.error}: {each.message}" for each in plan.blockers)]
    return "\n".join(map(output.printable, lines))


def _show_done(call: Call, plan: "Plan", verdict: str) -> None:
    for effect in plan.effects:
        if effect.kind == "archive" and effect.caution:
            output.complain(f"{effect.subject} {effect.text}")
    issued = [
        output.facts({"service": each.name, "token": each.token, "signing secret": each.signing_secret})
        for each in plan.services
        if each.token
    ]
    issued += ["Keep these now: they are not shown again."] * bool(issued)
    call.show(plan, "\n\n".join([output.printable(verdict), *issued]))
