"""A caller's slip gets an error that names it, never another answer."""

import pytest

from ads.client import (
    AdsError,
    Client,
    Column,
    InvalidRequest,
    NewerVersion,
    SchemaVersionConflict,
    TypeMismatch,
    Unauthenticated,
)
from tests.support.wire import unique


def test_a_token_that_is_none_does_not_fall_back_on_the_environment(service, client, monkeypatch):
    monkeypatch.setenv("ADS_TOKEN", service.token)
    assert Client(service.url).admin.register("Known.Service").token
    with pytest.raises(Unauthenticated, match="issue_token"):
        Client(service.url, client.admin.register("Known.Service").token)


@pytest.mark.parametrize("path", ["/v1", "/console/"])
def test_a_wrong_url_is_not_taken_for_an_absent_item(service, name, path):
    with Client(service.url + path, service.token) as lost, pytest.raises(AdsError, match="check the URL"):
        lost.entries(name).find("k")


def test_an_update_need_not_repeat_the_type(client):
    name = client.admin.create(unique(), "document").name
    assert client.admin.create(name, default_ttl=60).default_ttl == 60
    with pytest.raises(TypeMismatch):
        client.admin.create(name, "key-value")


@pytest.mark.parametrize(
    "tables", [{"t": {"z": "string"}}, {"t": {"a": "integer"}}, {"t": {"a": Column(indexed=True)}}, {"u": {}}]
)
def test_a_schema_without_a_version_is_not_passed_over_in_silence(client, tables):
    name = client.admin.create(unique(), tables={"t": {"a": "string", "b": Column(indexed=True)}}, version="1.1").name
    assert client.admin.create(name, tables={"t": {"b": "string"}}).action == "unchanged"
    with pytest.raises(SchemaVersionConflict, match=r"stays at version 1\.1"):
        client.admin.create(name, tables=tables)


@pytest.mark.parametrize("change", [{"indexes": "b"}, {"json_schema": {"required": ["b"]}}])
def test_nor_is_that_of_documents(client, change):
    name = client.admin.create(unique(), indexes="a", json_schema='{"required": ["a"]}', version="1.1").name
    assert client.admin.create(name, json_schema={"required": ["a"]}).action == "unchanged"
    with pytest.raises(SchemaVersionConflict):
        client.admin.create(name, **change)


def test_errors_speak_of_what_the_caller_gave(client, entries):
    with pytest.raises(InvalidRequest, match=r"^Element 'column', attribute 'type': 'int' is none of 'string', "):
        client.admin.create(unique(), tables={"t": {"a": "int"}})
    entries.put("k", "v")
    with pytest.raises(NewerVersion, match=r"another version, 1$"):
        entries.put("k", "v", version=7)
