"""Zips as people make them, and as nobody should."""

import io
import stat
import struct
import warnings
import zipfile

import pytest
from hypothesis import given, settings, strategies

from ads.admin.deploy.contents import Contents
from ads.model.errors import Refusal
from ads.protocol.files import read_manifest
from tests.admin.deploy.kit import manifest, upload, zipped

TEXT = manifest("Ui.Portal", archives=["lib/café.war"])
FILES = {"manifest.xml": TEXT, "lib/café.war": b"war"}
PLAIN = zipped(FILES)
FLAGS, SIZE = 8, 24


def patched(data, offset, form, value):
    """In the last member's entry in the zip's directory."""
    data = bytearray(data)
    struct.pack_into(form, data, data.rindex(b"PK\1\2") + offset, value)
    return bytes(data)


def with_member(name, content=b""):
    with warnings.catch_warnings(action="ignore"):
        return zipped([*FILES.items(), (name, content)])


def link(name):
    info = zipfile.ZipInfo(name)
    info.external_attr = stat.S_IFLNK << 16
    return info


SAME = {
    "wrapped": zipped({"portal-1.0/": b"", **{f"portal-1.0/{name}": it for name, it in FILES.items()}}),
    "macOS": zipped(
        {"manifest.xml": TEXT, "lib/cafe\u0301.war": b"war", ".DS_Store": b"", "__MACOSX/manifest.xml": b""}
    ),
    "backslashes": zipped({"p\\Manifest.XML": TEXT, "p\\lib\\": b"", "p\\lib\\café.war": b"war"}),
    "dots": zipped({f"./{name}": it for name, it in FILES.items()}),
    "stored": zipped(FILES, zipfile.ZIP_STORED),
    "unflagged UTF-8": patched(PLAIN, FLAGS, "<H", 0).replace(b"PK\3\4\x14\0\0\x08", b"PK\3\4\x14\0\0\0"),
    "BOM": zipped(FILES | {"manifest.xml": TEXT.encode("utf-8-sig")}),
    "UTF-16": zipped(FILES | {"manifest.xml": TEXT.encode("utf-16")}),
    "other files": with_member("README"),
}


@pytest.mark.parametrize("kind", SAME)
def test_however_it_was_zipped_it_is_the_same_package(boss, name, kind):
    assert upload(boss, name, PLAIN).all("action", "package") == ["created"]
    assert upload(boss, name, SAME[kind]).ok().all("action", "package") == ["unchanged"]


REFUSED = {
    "could escape": with_member("lib/../../x"),
    "holds ..": with_member("..\\x"),
    "/etc/x is absolute": with_member("/etc/x"),
    "C:/x is absolute": with_member("C:\\x"),
    "control character": with_member("a\nb"),
    "symbolic link": with_member(link("lib/x"), b"../.."),
    "manifest.xml twice": with_member("manifest.xml"),
    "differ only in case": with_member("LIB/CAFÉ.war"),
    "is encrypted": patched(PLAIN, FLAGS, "<H", 0x801),
    "another method": zipped(FILES, zipfile.ZIP_BZIP2),
    "over 10,000 members": zipped({f"{n}": b"" for n in range(10_001)}, zipfile.ZIP_STORED),
    "list of members": zipped({f"{n:060000}": b"" for n in range(80)}),
    "unpacks to over": patched(PLAIN, SIZE, "<I", 2**29 + 1),
    "bomb is damaged, or not of the size": patched(with_member("bomb", bytes(2**24)), SIZE, "<I", 10),
    "not a zip": b"",
    "cut short": PLAIN[:-30],
    "no manifest.xml": zipped({"readme": b""}),
    "holds no file lib/café.war": zipped({"manifest.xml": TEXT}),
    "holds no file ../x": zipped({"manifest.xml": manifest("A.B", archives=["../x"]), "x": b""}),
    "no dot at its start": zipped({"manifest.xml": manifest("A.B", archives=[".ads-lock"]), ".ads-lock": b""}),
    "are for the service": with_member("again/manifest.xml", manifest("Ui.Portal")),
    "b/manifest.xml: line 2": with_member("b/manifest.xml", "<ADS-package>\n<service/></ADS-package>"),
    "exactly one service": zipped({"manifest.xml": '<ADS-package><archive path="a"/></ADS-package>'}),
    "bytes of manifests": zipped({"manifest.xml": manifest("A.B") + " " * 2**20}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_zip_is_refused_with_the_cause(boss, name, cause):
    reply = upload(boss, name, REFUSED[cause])
    assert reply.error in ("InvalidRequest", "LimitExceeded") and cause in reply.root.text
    assert name not in boss.admin("get-packages").all("name", "package")


@settings(max_examples=400)
@given(strategies.dictionaries(strategies.integers(0, len(PLAIN) - 1), strategies.integers(0, 255), max_size=3))
def test_a_damaged_zip_is_refused_or_read_right(damage):
    data = bytes(damage.get(at, byte) for at, byte in enumerate(PLAIN))
    try:
        digest = Contents(io.BytesIO(data), read_manifest).digest
    except Refusal as refusal:
        assert damage and refusal.message.startswith("the package cannot be used")
    else:
        assert digest == Contents(io.BytesIO(PLAIN), read_manifest).digest
