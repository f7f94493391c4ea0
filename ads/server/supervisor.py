"""Runs several workers, and replaces one that dies. They share nothing but the backends."""

import logging
import multiprocessing
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from msgspec.structs import replace

from ads.model.errors import StartError
from ads.observe.logs import start_logging
from ads.server.worker import STOP_SIGNALS, Setup, work

log = logging.getLogger(__name__)

RESTART_PAUSE_SECONDS = 0.5


def supervise(setup: Setup, listeners: list[socket.socket], on_ready: Callable[[], None]) -> None:
    start_logging()
    for each in STOP_SIGNALS:
        signal.signal(each, signal.default_int_handler)
    workers: dict[socket.socket, BaseProcess] = {}

    def launch(listener: socket.socket, setup: Setup) -> Connection:
        # Workers are spawned, since some drivers cannot be used after a fork.
        context = multiprocessing.get_context("spawn")
        news, reporter = context.Pipe(duplex=False)
        with reporter:
            worker = context.Process(target=_work, args=(setup, listener, reporter))
            worker.start()
            workers[listener] = worker
        return news

    try:
        for news in [launch(listener, setup) for listener in listeners]:
            _await_start(news)
        on_ready()
        again = replace(setup, config=replace(setup.config, follows_system=True))
        while True:
            wait([worker.sentinel for worker in workers.values()])
            time.sleep(RESTART_PAUSE_SECONDS)
            for listener, worker in list(workers.items()):
                if not worker.is_alive():
                    log.warning("worker %s ended with status %s; starting another", worker.pid, worker.exitcode)
                    try:
                        _await_start(launch(listener, again))
                    except StartError as error:
                        log.error("%s", error)
    except KeyboardInterrupt:
        pass
    finally:
        for each in STOP_SIGNALS:
            signal.signal(each, signal.SIG_IGN)
        for listener, worker in workers.items():
            listener.close()
            worker.terminate()
        for worker in workers.values():
            worker.join()


def _await_start(news: Connection) -> None:
    with news:
        try:
            complaint = news.recv()
        except EOFError:
            complaint = "a worker ended before it was ready"
    if complaint:
        raise StartError(complaint)


def _work(setup: Setup, listener: socket.socket, reporter: Connection) -> None:
    parent = multiprocessing.parent_process()

    def report(complaint: str | None = None) -> None:
        with suppress(BrokenPipeError):  # The supervisor stops listening at the first complaint.
            reporter.send(complaint)

    try:
        work(setup, listener, report, parent.sentinel if parent else None)
    except StartError as error:
        report(str(error))
