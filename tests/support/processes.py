"""Starting and stopping the processes that tests need, all on loopback."""

import base64
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

from tests.support.wire import Client, tag

ADMIN_TOKEN = "test-admin-token"
MASTER_KEY = base64.b64encode(bytes(range(32))).decode()
WITH_KEY = {"ADS_MASTER_KEY": MASTER_KEY}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(check, seconds=30, ignoring=()):
    """The first truthy result of a check."""
    give_up = time.monotonic() + seconds
    while True:
        with suppress(*ignoring):
            if result := check():
                return result
        assert time.monotonic() < give_up, f"still not so after {seconds} s"
        time.sleep(0.02)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """A command in a process group of its own, with its output in a file."""

    def __init__(self, command, log, **options):
        self.command, self.log, self.options = [str(part) for part in command], log, options
        self.process = None

    def launch(self):
        with self.log.open("wb") as output:
            self.process = subprocess.Popen(
                self.command, stdout=output, stderr=subprocess.STDOUT, start_new_session=True, **self.options
            )
        return self

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_until(self, check, seconds=60, ignoring=()):
        def alive_and_ready():
            assert self.process.poll() is None, self.output()[-3000:]
            return check()

        return eventually(alive_and_ready, seconds, ignoring)

    def signal(self, number):
        """To the whole group, and to children that have left it, as PostgreSQL's do."""
        for group in (self.process.pid, *self.children()):
            with suppress(ProcessLookupError):
                os.killpg(group, number)

    def children(self):
        found = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True, text=True)
        return list(map(int, found.stdout.split()))

    def kill(self):
        if self.process and self.process.returncode is None:
            self.signal(signal.SIGKILL)
            self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)


def setting_tags(settings):
    return "".join(tag("setting", name=name, value=value) for name, value in settings.items())


def instance_tag(instance_id, plugin, settings):
    return tag("database-instance", setting_tags(settings), id=instance_id, plugin=plugin)


def adopting(instance, value="true"):
    return instance.replace("</database-instance>", setting_tags({"adopt": value}) + "</database-instance>")


class Ads(Process):
    """`ads serve`, on a free port."""

    def __init__(self, folder, *options, config=None, token=ADMIN_TOKEN, env=None, program=None, data_dir=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.token, self.data_dir = folder, token, data_dir or folder / "data"
        command = [*(program or [sys.executable, "-m", "ads"]), "serve", "--data-dir", self.data_dir, "--port", "0"]
        if config is not None:
            self.configure(config)
            command += ["--config", folder / "dataconfig.xml"]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("ADS_")}
        environment |= ({"ADS_ADMIN_TOKEN": token} if token else {}) | (env or {})
        super().__init__([*command, *options], folder / "output.log", env=environment, cwd=folder)

    def configure(self, content):
        whole = content if "<ADS-config" in content else tag("ADS-config", content)
        (self.folder / "dataconfig.xml").write_text(whole)

    def start(self):
        self.launch()
        self.wait_until(lambda: "listening on" in self.output())
        self.url = self.output().split("listening on ")[1].split()[0]
        self.admin = Client(self.url, self.token or (self.data_dir / "admin.token").read_text("utf-8-sig").strip())
        return self

    def restart(self):
        assert self.stop() == 0
        return self.start()

    def refusal(self):
        """What a start that must fail prints."""
        assert self.launch().process.wait(60) == 1
        assert "Traceback" not in self.output()
        return self.output()
