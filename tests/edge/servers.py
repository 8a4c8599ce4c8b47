"""A real `weebill serve` process on a free loopback port."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from weebill.model.wire import ENROLL_TOKEN_VARIABLE, TOKEN_VARIABLE


class Server:
    """`with Server(model, "--workers", "2") as server:` gives `server.url`.

    After `stop` or `kill`, `start` brings it back on the same port.
    """

    def __init__(self, model, *options, token=None, enroll_token=None, environment=()):
        self.model, self.port, self.process = Path(model), 0, None
        self._options = [str(option) for option in options]
        tokens = {TOKEN_VARIABLE: token or "", ENROLL_TOKEN_VARIABLE: enroll_token or ""}
        self._environment = {**os.environ, **tokens, **dict(environment)}

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.kill()
        self._folder.cleanup()

    @property
    def log(self):
        return self._log.read_text()

    @property
    def socket_url(self):
        return "ws" + self.url.removeprefix("http") + "/match"

    def client(self, token=None, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        options = {"timeout": 60, "trust_env": False, "verify": False} | options
        return httpx.Client(base_url=self.url, headers=headers, **options)

    def start(self):
        arguments = [self.model, "--port", str(self.port), *self._options]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "weebill", "serve", *arguments],
                stderr=log,
                env=self._environment | {"TMPDIR": self._folder.name},
                start_new_session=True,
            )
        announced = wait_for(
            lambda: re.search(r" at (http\S+:(\d+))\n", self.log) or self.process.poll(), 120
        )
        assert self.process.poll() is None, self.log
        self.url, self.port = announced[1], int(announced[2])
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait(30)

    def kill(self):
        """kill -9, workers included."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def wait_for(condition, seconds=30):
    """What `condition` returns, once that is true."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.02)
    return result


def copied(model, folder):
    """The model and its gallery."""
    shutil.copy(model.with_suffix(".gallery"), folder)
    return Path(shutil.copy(model, folder))


def self_signed(folder):
    """A certificate for 127.0.0.1, and its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(["openssl", *options.split(), *files], check=True, capture_output=True)
    return certificate, key
