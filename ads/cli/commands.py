"""The commands that call a service share these options, this connection and this error handling."""

import inspect
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO, NoReturn

import typer
from typer import Argument, Option

from ads.cli import output

if TYPE_CHECKING:
    from ads.client import Client

RETRY_SECONDS = 2
STANDARD_STREAM = Path("-")


def group(text: str | None = None, *, add_completion: bool = False) -> typer.Typer:
    return typer.Typer(
        help=text,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        add_completion=add_completion,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def fail(message: str) -> NoReturn:
    output.complain(message)
    raise typer.Exit(1)


@dataclass
class Call:
    url: Annotated[
        str | None, Option(help="Or several, with commas. Default: $ADS_URL, else http://127.0.0.1:8642.")
    ] = None
    token: Annotated[str | None, Option(help="Default: $ADS_TOKEN, else a local service's admin token.")] = None
    json: Annotated[bool, Option("--json", help="Print JSON, for scripts.")] = False
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask before destroying anything.")] = False

    @cached_property
    def client(self) -> "Client":
        from ads.client import Client
        from ads.client.nodes import checked_urls

        urls = checked_urls(self.url)
        token = os.environ.get("ADS_TOKEN") if self.token is None else self.token
        if token is None:
            return Client(urls, local_admin_token(*urls), retry_seconds=RETRY_SECONDS, use_proxy=False)
        return Client(urls, token, retry_seconds=RETRY_SECONDS)

    def confirm(self, question: str) -> None:
        try:
            if not self.yes and not typer.confirm(output.printable(question), err=True):
                fail("nothing was changed")
        except typer.Abort:
            typer.echo(err=True)
            fail("nothing was changed; --yes confirms without asking")

    def confirmed_revision(self, question: str, given: int | None, current: int | None) -> int | None:
        """Ask, and return the revision to act under, so that the answer covers no change made in the meantime."""
        self.confirm(question)
        return given if given or self.yes else current

    def show(self, value: object, for_people: str) -> None:
        typer.echo(output.as_json(value) if self.json else for_people)


def local_admin_token(*urls: str) -> str:
    """Find a local service's admin token. It must never go to another machine, and so to no proxy either."""
    from ads.client.nodes import is_loopback

    if is_local := all(map(is_loopback, urls)):
        if token := os.environ.get("ADS_ADMIN_TOKEN"):
            return token
        near = [folder / "ads-data" for folder in (Path.cwd(), *Path.cwd().parents)]
        for folder in [Path(os.environ["ADS_DATA_DIR"])] if "ADS_DATA_DIR" in os.environ else near:
            if (file := folder / "admin.token").exists():
                return file.read_text("utf-8-sig")
    fail("no token: set ADS_TOKEN" + is_local * ", or ADS_DATA_DIR to the folder that holds admin.token")


def command(app: typer.Typer, name: str | None = None, *, destroys: bool = False) -> Callable[[Any], Any]:
    """Register a function as a command. Its first parameter is a Call, whose fields become options."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        shared = [each for each in inspect.signature(Call).parameters.values() if destroys or each.name != "yes"]
        _, *own = inspect.signature(function).parameters.values()

        @wraps(function)
        def run(**values: Any) -> None:
            from ads.client import AdsError

            try:
                function(Call(**{each.name: values.pop(each.name) for each in shared}), **values)
            except AdsError as error:
                fail(" ".join([output.error_text(error), *getattr(error, "__notes__", ())]))
            except BrokenPipeError:
                raise
            except OSError as error:
                fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))

        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return app.command(name)(run)

    return register


def _complete_dataspace(incomplete: str) -> list[str]:
    try:
        names = {each.name for each in Call().client.admin.dataspaces()}
    except Exception:
        return []
    return sorted(name for name in names if name.startswith(incomplete))


DataspaceName = Annotated[str, Argument(metavar="DATASPACE", autocompletion=_complete_dataspace)]
ServiceName = Annotated[str, Argument(metavar="SERVICE", help="Category.Name")]
Owner = Annotated[str | None, Option(metavar="SERVICE", help="The owner, if the dataspace is private.")]
Private = Annotated[bool | None, Option("--private/--public", help="Pick among dataspaces of one name.")]
TableName = Annotated[str | None, Option("--table", "-t", help="The table, in a column dataspace.")]
Prefix = Annotated[str, Option("--prefix", "-p", help="Only keys that begin so.", show_default=False)]
Actor = Annotated[str | None, Option(metavar="TEXT", help="The end user, whom the events will name.")]
ConversationId = Annotated[str | None, Option(metavar="TEXT", help="The events will carry this.")]
InputFile = Annotated[Path, Argument(metavar="FILE", help="- is standard input.")]
Limit = Annotated[int | None, Option("--limit", "-n", min=1, help="At most so many.")]
Instance = Annotated[str | None, Option(metavar="ID", help="Where to store it.")]
IfRevision = Annotated[
    int | None, Option(metavar="N", min=1, help="Only if the dataspace or service is at this revision.")
]
OnlyNew = Annotated[bool, Option("--only-new", help="Fail if it exists, instead of changing it.")]


def open_input(file: Path) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdin.buffer) if file == STANDARD_STREAM else file.open("rb")


def read_file(file: Path) -> bytes:
    with open_input(file) as source:
        return source.read()


def read_text(file: Path) -> str:
    try:
        return read_file(file).decode("utf-8-sig")
    except UnicodeDecodeError:
        fail(f"{file} is not UTF-8 text; save it as that, or put its bytes with --binary")
