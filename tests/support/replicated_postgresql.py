"""PostgreSQL with a standby, and the steps that a failover manager takes. Start one with `stores.running(CLASS)`."""

import shutil
import signal
from contextlib import contextmanager

from tests.support.processes import eventually
from tests.support.stores import PostgreSQL, PostgreSQLServer


class AsynchronousPostgreSQL(PostgreSQL):
    is_synchronous = False

    def prepare(self):
        self.servers = [PostgreSQLServer(self.folder / name) for name in ("first", "second")]
        self.primary, self.standby = self.servers
        """After a failover and until `rejoin`, `standby` is the old primary."""
        self.primary.create().launch().wait_until_ready()
        self.primary.configure(wal_retrieve_retry_interval="100ms", wal_keep_size="256MB")
        self.rejoin()

    def start(self):
        for server in self.servers:
            if server.process.poll() is not None:
                server.launch()
        self.wait_until_ready()

    def settings(self, port=None):
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in self.servers)
        return {"url": f"postgresql://ads@{hosts}/postgres"}

    def primaries(self):
        return [self.primary]

    def fail_over(self, freeze=False):
        """Kills or freezes the primary, and returns once the standby takes writes, which it does alone."""
        if freeze:
            self.primary.signal(signal.SIGSTOP)
        else:
            self.primary.kill()
        self.promote()

    def promote(self):
        """Promotes the standby and leaves the old primary as it is."""
        self.primary, self.standby = self.standby, self.primary
        self.primary.configure(synchronous_standby_names="")
        assert self.primary.sql("SELECT pg_promote()") == "t"

    def wake(self):
        """Lets a frozen primary go on, unaware that it has been replaced."""
        self.standby.signal(signal.SIGCONT)

    def rejoin(self):
        """Makes the other server a standby, from a fresh copy of the primary."""
        self.standby.kill()
        shutil.rmtree(self.standby.data, ignore_errors=True)
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        done = self.standby.run("pg_basebackup", *self.primary.address, "-D", self.standby.data, *options)
        assert done.returncode == 0, done.stderr
        self.standby.launch().wait_until_ready()
        if self.is_synchronous:
            self.primary.configure(synchronous_standby_names="*")
        self.wait_for_standby()

    def cut_replication(self):
        """The standby stays up, and receives nothing more."""
        self.standby.configure(primary_conninfo="")
        eventually(lambda: self.primary.sql("SELECT count(*) FROM pg_stat_replication") == "0")

    def mend_replication(self):
        self.standby.configure(primary_conninfo=f"host=127.0.0.1 port={self.primary.port} user=ads")
        self.wait_for_standby()

    @contextmanager
    def lagging(self):
        primary = self.primary
        self.cut_replication()
        try:
            yield
        finally:
            if self.primary is primary:
                self.mend_replication()

    def wait_for_standby(self):
        """Returns once the standby has all that the primary had at the call."""
        position = self.primary.sql("SELECT pg_current_wal_flush_lsn()")
        state = f"SELECT sync_state FROM pg_stat_replication WHERE state = 'streaming' AND flush_lsn >= '{position}'"
        eventually(lambda: self.primary.sql(state) == ("sync" if self.is_synchronous else "async"))


class SynchronousPostgreSQL(AsynchronousPostgreSQL):
    is_synchronous = True
