"""The names of a space's rows: `SPACE/KEY` for records, and `SPACE!NAME` for the plugin's own."""

WHOLE_ROW = (b"m", b"c")
"""The two families."""


def record_row(space: str, key: bytes) -> bytes:
    return space.encode() + b"/" + key


def own_row(space: str, name: bytes) -> bytes:
    return space.encode() + b"!" + name


def log_row(space: str, position: int) -> bytes:
    return own_row(space, b"log/%020d" % position)
