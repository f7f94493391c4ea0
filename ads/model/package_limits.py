"""The limits on packages and deployments."""

from ads.model.limits import MIB

ZIP_BYTES = 256 * MIB
UNPACKED_BYTES = 512 * MIB
MEMBERS = 10_000
MANIFEST_BYTES = MIB
"""Of all a package's manifests together."""
TOOLS = 100
ARCHIVES = 1000
ARCHIVE_NAME_BYTES = 255
DATASPACES = 500
