"""A real PostgreSQL server of a test's own."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support.programs import clean_env, free_port, program, until

PASSWORD = "s3cret-of-the-test"


class Postgres:
    def __init__(self, home):
        self.psycopg = pytest.importorskip("psycopg")
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self.bin = Path(program("initdb", *map(str, installed))).resolve().parent
        self.home, self.port, self.numbers = home, free_port(), itertools.count()
        self.settings = {"cwd": home, "env": clean_env(home), "stdout": subprocess.DEVNULL}
        (home / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            self.settings |= {"user": nobody.pw_uid, "group": nobody.pw_gid}
        options = ["-U", "fuel", "-A", "password", "--pwfile=password", "-E", "UTF8", "--no-sync"]
        subprocess.run([self.bin / "initdb", "-D", "data", *options], check=True, **self.settings)

    def url(self, database):
        return f"postgresql://fuel:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def start(self):
        command = [self.bin / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self.settings)
        until(self._answers)

    def _answers(self):
        with suppress(self.psycopg.OperationalError), self.psycopg.connect(self.url("postgres")):
            return True

    def crash(self):
        """Stop with no checkpoint, so that the next start has to recover."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def new_database(self):
        name = f"ledger{next(self.numbers)}"
        with self.psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@contextmanager
def postgres_server():
    home = Path(tempfile.mkdtemp(prefix="agentfuel-postgres-"))
    try:
        server = Postgres(home)
        server.start()
        try:
            yield server
        finally:
            server.crash()
    finally:
        shutil.rmtree(home)
