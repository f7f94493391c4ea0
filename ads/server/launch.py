"""Implements `ads serve`, which checks the set-up and then runs one worker or several."""

import shlex
import tempfile
from functools import partial
from pathlib import Path

from ads.model.errors import StartError
from ads.server import settings
from ads.server.address import Address
from ads.server.supervisor import supervise
from ads.server.worker import Setup, work

FIRST_STEPS = {
    "admin": ['<ADS-admin function="create"><dataspace name="Prefs" data-type="key-value"/></ADS-admin>'],
    "request": [
        '<ADS-request dataspace="Prefs"><put><entry key="theme" value="dark"/></put></ADS-request>',
        '<ADS-request dataspace="Prefs"><get><entry key="theme"/></get></ADS-request>',
    ],
}


def launch(config_file: Path | None, data_dir: Path, address: Address, workers: int) -> None:
    config = settings.load_config(config_file)
    listeners = address.bind(workers)
    data_dir = data_dir.absolute()
    token, token_file = settings.token_from_environment(), None
    try:
        data_dir.mkdir(0o700, parents=True, exist_ok=True)
        is_first = not any(data_dir.iterdir())
        if not token:
            token_file = data_dir / settings.TOKEN_FILE
            is_first = not token_file.exists()
            token = settings.token_from_file(data_dir)
    except OSError as error:
        raise StartError(f"cannot use the data directory {data_dir}: {error}") from None

    url = address.url(listeners[0].getsockname()[1])
    greet = partial(print, _greeting(url, token_file, is_first), flush=True)
    if workers == 1:
        work(Setup(config, data_dir, token, address), listeners[0], greet)
    else:
        with tempfile.TemporaryDirectory(prefix="ads-") as shared:
            supervise(Setup(config, data_dir, token, address, Path(shared)), listeners, greet)


def _greeting(url: str, token_file: Path | None, is_first: bool) -> str:
    lines = [f"ADS is listening on {url}"]
    if is_first:
        token = f"$(cat {shlex.quote(str(token_file))})" if token_file else f"${settings.TOKEN_VARIABLE}"
        lines += [
            f"The admin token is in {token_file or token}",
            f"The console is at {url}/console/",
            "",
            "Create a dataspace, put and get:",
        ]
        lines += [
            f"  curl {url}/v1/{route} -H \"Authorization: Bearer {token}\" --data-binary '{body}'"
            for route, bodies in FIRST_STEPS.items()
            for body in bodies
        ]
    return "\n".join(lines)
