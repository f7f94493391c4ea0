"""What the audit record says of a call."""

from collections.abc import Sequence

import msgspec

from ads.model.commands import Command
from ads.model.dataspaces import full_name
from ads.model.deployments import Answer, Deployment, PackageView, PlanView
from ads.model.rights import Rights, letters
from ads.model.views import DataspaceView, ServiceView


class Act(msgspec.Struct, omit_defaults=True):
    caller: str | None
    function: str
    result: str
    about: list[dict[str, object]] = []


def subjects(command: Command) -> list[dict[str, object]]:
    """What a call asked for. An endpoint may hold a secret, so only the fact of its change is kept."""

    def spelt(rights: Rights) -> dict[str, str]:
        return {level: letters(getattr(rights, level)) for level in Rights.__struct_fields__}

    found: list[dict[str, object]] = [
        {
            "dataspace": full_name(spec.reference.name, spec.reference.owner),
            "private": spec.reference.private,
            "instance": spec.instance_id,
            "schema": spec.schema and spec.schema.version,
            "encrypted": spec.encrypted,
            "max-bytes": spec.max_bytes,
            "max-requests-per-second": spec.max_requests_per_second,
            "drop-data": spec.drop_data or None,
            "rights": {service: spelt(rights) for service, rights in spec.grants.items()} or None,
            "listeners": {key: listener.services for key, listener in spec.listeners.items()} or None,
        }
        for spec in command.dataspaces
    ]
    found += [
        {
            "service": spec.name,
            "endpoint": None if spec.endpoint is None else "changed",
            "schema-crud": None if spec.schema_crud is None else letters(spec.schema_crud),
            "dataspace-crud": None if spec.dataspace_crud is None else letters(spec.dataspace_crud),
            "overlap": None if spec.overlap_ms is None else spec.overlap_ms / 1000,
            "all-tokens": spec.all_tokens or None,
        }
        for spec in command.services
    ]
    found += [{"instance": instance_id} for instance_id in command.instance_ids]
    found += [{"package": str(name)} for name in command.packages]
    if command.deletes_data or command.is_dry_run:
        found.append({"delete-data": command.deletes_data or None, "dry-run": command.is_dry_run or None})
    return [{name: value for name, value in each.items() if value is not None} for each in found]


def outcomes(answers: Sequence[Answer]) -> list[dict[str, object]]:
    """What was done, where the call itself does not tell: by a restore, a rollout, or a change to packages."""
    found: list[dict[str, object]] = []
    for each in answers:
        if isinstance(each, ServiceView):
            found.append({"service": each.service.name})
        elif isinstance(each, DataspaceView):
            found.append({"dataspace": full_name(each.name, each.owner), "instance": each.instance_id})
        elif isinstance(each, PackageView):
            found.append({"package": each.package.label, "digest": each.package.digest})
        elif isinstance(each, Deployment):
            found.append({"deployment": each.service})
        elif isinstance(each, PlanView):
            effects = [
                f"{it.subject}: {'endpoint changed' if it.kind == 'endpoint' else it.text}" for it in each.effects
            ]
            found.append({"plan": each.digest, "effects": effects})
    return found
