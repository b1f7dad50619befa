"""One real PostgreSQL server on a free loopback port. `pg_config` says where its programs are."""

import os
import pwd
import signal
import subprocess
import tempfile
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from harness.ports import HOST, reserve_port
from harness.waiting import PATIENCE, eventually


class Postgres(AbstractContextManager):
    """A server whose files go away with it. `scripts` are the paths of SQL files to run first.

    `url` logs in as the superuser, without a password.
    """

    def __init__(self, *scripts):
        self._scripts = scripts
        self._resources = ExitStack()
        self._programs = Path(_output(["pg_config", "--bindir"]))

    def __enter__(self):
        with ExitStack() as resources:
            self.port = reserve_port(resources)
            self.url = f"postgresql://postgres@{HOST}:{self.port}/postgres"
            self._start(resources)
            for script in self._scripts:
                self.run(Path(script).read_text())
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_):
        self._resources.close()

    def run(self, sql):
        """Run SQL, and return its rows as text: a line a row, with `|` between columns."""
        options = ["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"]
        return _output([self._programs / "psql", *options, "--command", sql, self.url])

    def calls(self, function):
        """How many calls of a function have begun, if it counts them in `<function>_calls`."""
        return int(self.run(f"SELECT last_value * is_called::integer FROM {function}_calls"))

    def _start(self, resources):
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        owner = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

        layout = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale"]
        _output([self._programs / "initdb", "--no-sync", *layout, "data"], **owner)

        settings = [f"--listen_addresses={HOST}", "--unix_socket_directories=", "--fsync=off"]
        log = folder / "postgres.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [self._programs / "postgres", "-D", "data", "-p", str(self.port), *settings],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **owner,
            )
        resources.callback(process.wait, PATIENCE)
        # The immediate shutdown: unlike a kill, it ends the backends and frees the shared memory.
        resources.callback(process.send_signal, signal.SIGQUIT)

        def answers():
            assert process.poll() is None, f"the server exited:\n{log.read_text()}"
            return self.run("SELECT 1")

        eventually(answers, ignoring=RuntimeError)


def _output(command, **options):
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, **options
    )
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout.strip()
