"""Posts events to services, signed as Standard Webhooks prescribes."""

import asyncio
import io
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib import import_module
from typing import TYPE_CHECKING

from ads.model.results import BROKE_OFF, TOO_LARGE
from ads.server.replies import XML

if TYPE_CHECKING:
    import aiohttp

TIMEOUT_SECONDS = 15


class Webhooks:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self._opening = asyncio.Lock()

    async def _open(self) -> "aiohttp.ClientSession":
        """The posts that wait for this go on one at a time, and not all in the same pass of the loop."""
        async with self._opening:
            if not self._session:
                # The import would take a third of a start, and on the event loop it would hold up every request.
                await asyncio.to_thread(import_module, "aiohttp")
                import aiohttp

                self._session = aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(limit=0),  # Or slow services could use up the others' connections.
                    cookie_jar=aiohttp.DummyCookieJar(),
                    # aiohttp would round the time up to a whole second, at which many posts would then end together.
                    timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS, ceil_threshold=2 * TIMEOUT_SECONDS),
                    headers={"User-Agent": "ADS"},
                )
            return self._session

    async def post(self, endpoint: str, secrets: Sequence[str], message_id: str, body: bytes) -> str | None:
        """None if the service took it. The reason never repeats the endpoint, which only the admin may see."""
        session = self._session or await self._open()
        import aiohttp
        from standardwebhooks import Webhook

        now = datetime.now(UTC)
        headers = {
            "Content-Type": XML,
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(Webhook(secret).sign(message_id, now, body) for secret in secrets),
        }
        data = io.BytesIO(body)  # aiohttp sends a stream in pieces, and bytes in one.
        try:
            async with session.post(endpoint, data=data, headers=headers, allow_redirects=False) as response:
                if response.status == 413:
                    return TOO_LARGE
                return None if 200 <= response.status < 300 else f"the endpoint answered {response.status}"
        except TimeoutError:
            return f"the endpoint did not answer within {TIMEOUT_SECONDS} s"
        except aiohttp.ClientSSLError:
            return "TLS with the endpoint failed"
        except aiohttp.ClientConnectorError:
            return "cannot connect to the endpoint"
        except aiohttp.ClientConnectionError:
            return BROKE_OFF
        except (aiohttp.ClientError, ValueError) as error:
            return f"the post failed with {type(error).__name__}"

    async def close(self) -> None:
        if self._session:
            await self._session.close()
