"""The blocking client and the asyncio client differ only in their transport."""

import os
import re
from collections.abc import Awaitable, Callable, Iterable
from types import EllipsisType
from typing import Any, TypeVar

from lxml.etree import _Element as Element

from ads.client import errors
from ads.client.admin import Admin
from ads.client.batches import Target
from ads.client.commits import run_across
from ads.client.items import AS_TEXT, Item, Types
from ads.client.modes import Async, Closable, Mode, Sync, dual, run_blocking
from ads.client.nodes import Node, checked_urls, proxy_for
from ads.client.op import Op
from ads.client.queries import Documents, Table
from ads.client.replies import parse_document
from ads.client.session import Retry, Session
from ads.client.spaces import Entries, Space
from ads.client.transactions import ATTEMPTS, Transaction, transact
from ads.client.transport import Transport
from ads.client.values import plain_attributes
from ads.protocol.markup import attributes

T = TypeVar("T")


class BaseClient(Closable[Mode]):
    def __init__(
        self,
        url: str | Iterable[str] | None = None,
        token: str | EllipsisType | None = ...,
        *,
        timeout: float = 60,
        retry_seconds: float = 10,
        ca_file: str | None = None,
        use_proxy: bool = True,
    ) -> None:
        """`url` may name several nodes. The defaults come from $ADS_URL, $ADS_TOKEN and $ADS_CA_FILE."""
        self.urls = checked_urls(url)
        self.url = self.urls[0]
        if token is None:  # Acting under $ADS_TOKEN instead could make a service the admin.
            raise errors.Unauthenticated("the token is None; `register` shows one only once, and `issue_token` another")
        token = (os.environ.get("ADS_TOKEN", "") if isinstance(token, EllipsisType) else token).strip()
        if not re.fullmatch("[!-~]+", token):
            raise errors.Unauthenticated("a token is printable ASCII" if token else "give a token, or set ADS_TOKEN")
        transport = self._transport(ca_file or os.environ.get("ADS_CA_FILE"))
        nodes = [Node(each, proxy_for(each) if use_proxy else None) for each in self.urls]
        self._session = Session(nodes, token, transport, timeout, retry_seconds)
        self._blocks = transport.blocks
        self.admin: Admin[Mode] = Admin(self._session)

    def _transport(self, ca_file: str | None) -> Transport:
        raise NotImplementedError

    def entries(self, dataspace: str, *, owner: str | None = None, private: bool | None = None) -> Entries[Mode]:
        return Entries(self._target(dataspace, owner, private, "entry"))

    def table(
        self,
        dataspace: str,
        table: str,
        *,
        types: Types | None = None,
        owner: str | None = None,
        private: bool | None = None,
    ) -> Table[Mode]:
        """Return a handle on a table. Columns are read as text, except those in `types`, such as {"ms": int}."""
        return Table(self._target(dataspace, owner, private, "row", table, types))

    def documents(
        self, dataspace: str, *, owner: str | None = None, private: bool | None = None, as_text: bool = False
    ) -> Documents[Mode]:
        """Return a handle on documents. With `as_text`, values are read as JSON text."""
        return Documents(self._target(dataspace, owner, private, "document", types=AS_TEXT if as_text else None))

    def _target(
        self,
        dataspace: str,
        owner: str | None,
        private: bool | None,
        tag: str,
        table: str | None = None,
        types: Types | None = None,
    ) -> Target:
        selector = plain_attributes({"dataspace": dataspace, "owner": owner, "private": private})
        return Target(self._session, selector, f"<ADS-request{attributes(selector)}", tag, table, types)

    @dual
    async def data_type(self, dataspace: str, *, owner: str | None = None, private: bool | None = None) -> str:
        """Return a dataspace's type. Any right on the dataspace is enough to ask."""
        return (await self._target(dataspace, owner, private, "").call("", Retry.IDEMPOTENT)).attrib["data-type"]

    @dual
    async def atomic(self, steps: Iterable[tuple[Space[Mode, Any], Op]]) -> list[Item[Any]]:
        """Run all of the steps or none, each on its handle's dataspace, and return each one's item.

        The first failure is raised, with its `dataspace` and `step`.
        """
        return await run_across(self._session, steps)

    @dual
    async def send(self, document: str | bytes) -> Element:
        """Post an ADS-request, ADS-transaction or ADS-admin unchanged. Only an error on the reply's root is raised."""
        body = document.encode() if isinstance(document, str) else document
        path = "/v1/admin" if parse_document(body).tag == "ADS-admin" else "/v1/request"
        return await self._session.send(path, body, Retry.NEVER)

    async def _close(self) -> None:
        await self._session.transport.close()


class Client(BaseClient[Sync]):
    """This client's calls block. Threads and forked processes may share one client."""

    def _transport(self, ca_file: str | None) -> Transport:
        from ads.client.sync_transport import SyncTransport

        return SyncTransport(ca_file)

    def transact(self, function: Callable[[Transaction[Sync]], T], *, attempts: int = ATTEMPTS) -> T:
        """Run the function, commit its writes, and return its result. Run it again if what it read has changed."""
        result: T = run_blocking(transact(self._session, function, attempts))
        return result


class AsyncClient(BaseClient[Async]):
    """This client is for asyncio, and its calls are awaited."""

    def _transport(self, ca_file: str | None) -> Transport:
        from ads.client.async_transport import AsyncTransport

        return AsyncTransport(ca_file)

    async def transact(self, function: Callable[[Transaction[Async]], Awaitable[T]], *, attempts: int = ATTEMPTS) -> T:
        """Await the function, commit its writes, and return its result. Run it again if what it read has changed."""
        result: T = await transact(self._session, function, attempts)
        return result
