"""Posts events to services, signed as Standard Webhooks prescribes."""

import io
from collections.abc import Sequence
from datetime import UTC, datetime

import aiohttp

from ads.automation.sender import BROKE_OFF, TOO_LARGE
from ads.server.responses import XML

TIMEOUT_SECONDS = 15


class Webhooks:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # With a limit, slow services could take all connections.
            cookie_jar=aiohttp.DummyCookieJar(),
            # aiohttp would round the time up to a whole second, at which many posts would then end together.
            timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS, ceil_threshold=2 * TIMEOUT_SECONDS),
            headers={"User-Agent": "ADS"},
        )

    async def post(self, endpoint: str, secrets: Sequence[str], message_id: str, body: bytes) -> str | None:
        """Returns None on success, or else a reason. It never names the endpoint, which only the admin may see."""
        from standardwebhooks import Webhook

        now = datetime.now(UTC)
        headers = {
            "Content-Type": XML,
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(Webhook(secret).sign(message_id, now, body) for secret in secrets),
        }
        data = io.BytesIO(body)  # aiohttp sends a stream in pieces, but would send bytes in one large write.
        try:
            async with self._session.post(endpoint, data=data, headers=headers, allow_redirects=False) as response:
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
        await self._session.close()
