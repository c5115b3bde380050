"""Runs proa studio on a free port of the loopback interface."""

import contextlib
import http.client
import json
import subprocess
import time
from urllib.parse import urlencode, urlsplit

from commands import command_line


def eventually(look, seconds=120):
    """The first thing that `look` gives and that is true."""
    due = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < due
        time.sleep(0.05)
    return found


class Studio:
    def __init__(self, address):
        self.address = address
        self.port = urlsplit(address).port
        self.token = address.partition("token=")[2]

    def send(self, method, path, body=None, headers=None):
        """Gives the response, with its bytes as `body`. A header of None is left out."""
        headers = {"Authorization": f"Bearer {self.token}"} | (headers or {})
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        with contextlib.closing(connection):
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, data, {k: v for k, v in headers.items() if v})
            response = connection.getresponse()
            response.body = response.read()
        return response

    def ask(self, method, route, status=200, **values):
        path, body = (f"{route}?{urlencode(values)}", None) if method == "GET" else (route, values)
        response = self.send(method, f"/api/{path}", body)
        assert response.status == status, response.body
        answer = json.loads(response.body)
        return answer if status == 200 else answer["error"]["message"]

    def put(self, path, data):
        return self.send("PUT", f"/api/file?{urlencode(dict(path=path))}", data).status

    def run_when(self, run, holds):
        return eventually(lambda: holds(found := self.ask("GET", "run", run=run)) and found)

    def ended(self, run):
        return self.run_when(run, lambda found: found["state"] != "running")


@contextlib.contextmanager
def studio_in(workspace, *options):
    line = command_line("studio", workspace, "--port", 0, "--no-browser", *options)
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Studio(process.stdout.readline().strip())
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()
