"""Backbones, when the hub is down."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from weebill.errors import UnavailableError
from weebill.nets.backbones import load_backbone


@pytest.fixture
def load_with_the_hub_down():
    """In a new process. Gives its result, and how many requests it made."""
    requests = []

    class Failing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            self.send_error(503)

    def load(**environment):
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "*"}
        code = "from weebill.nets.backbones import load_backbone; load_backbone()"
        command, environment = [sys.executable, "-c", code], os.environ | environment
        return subprocess.run(command, env=environment, capture_output=True), len(requests)

    with HTTPServer(("127.0.0.1", 0), Failing) as hub:
        threading.Thread(target=hub.serve_forever).start()
        yield load
        hub.shutdown()


def test_a_hub_that_is_down_is_asked_once(load_with_the_hub_down, tmp_path):
    result, requests = load_with_the_hub_down(HF_HUB_CACHE=str(tmp_path))
    assert b"can't load the backbone" in result.stderr
    assert requests == 1


def test_a_cached_backbone_needs_no_hub(load_with_the_hub_down):
    try:
        load_backbone()
    except UnavailableError as error:
        pytest.skip(str(error))
    result, requests = load_with_the_hub_down()
    assert (result.returncode, requests) == (0, 0)
