"""The settings that every plugin takes."""

from typing import Annotated

import msgspec


class Settings(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    """A plugin adds its own in a subclass. The field `cluster_file` is the setting `cluster-file`."""

    namespace: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,47}\Z")] = "ads"
    """Two namespaces on one server share nothing."""

    timeout: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 5.0
    """Seconds after which ADS cancels a call."""

    backlog_bytes: Annotated[int, msgspec.Meta(gt=0)] = 2**30
    """The most that ADS lets a space's log hold."""

    total_log_bytes: Annotated[int, msgspec.Meta(gt=0)] | None = None
    """The most that ADS lets all logs of the instance hold together; by default four times `backlog_bytes`."""
