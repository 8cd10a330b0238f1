"""Stores of shards on loopback: a web server, and SeaweedFS as a server of the S3 protocol."""

import functools
import http.server
import itertools
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest


class _Handler(http.server.SimpleHTTPRequestHandler):
    def do_HEAD(self):
        self.server.questions.append(self.path)
        super().do_HEAD()

    def copyfile(self, source, target):
        if not (path := self.path.partition("?")[0]).endswith("/"):
            self.server.downloads.append(path)
        if path in self.server.cut_once:
            self.server.cut_once.remove(path)
            target.write(source.read(100))
        else:
            super().copyfile(source, target)

    def log_message(self, *arguments):
        """Stay quiet."""


class WebStore:
    def __init__(self, folder, server):
        self.folder, self.url = folder, f"http://127.0.0.1:{server.server_port}"
        self.downloads, self.questions, self.cut_once = server.downloads, server.questions, server.cut_once

    def put(self, name, content):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_bytes(content)

    def remove(self, name):
        (self.folder / name).unlink()


@contextmanager
def web_store(folder):
    folder.mkdir()
    handler = functools.partial(_Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        server.downloads, server.questions, server.cut_once = [], [], set()
        server.socket.listen(64)  # a connection beyond the default of 5 waits for a second
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield WebStore(folder, server)
        finally:
            server.shutdown()


class S3Store:
    _numbers = itertools.count()

    def __init__(self, system):
        self.system, self.url = system, f"s3://shards/{next(self._numbers)}"

    def put(self, name, content):
        self.system.pipe(f"{self.url}/{name}", content)

    def remove(self, name):
        self.system.rm_file(f"{self.url}/{name}")


@contextmanager
def seaweed(folder):
    """An s3fs file system with the bucket `shards`. Server and clients are told of no address but loopback."""
    s3fs, config = pytest.importorskip("s3fs"), pytest.importorskip("fsspec.config")
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on the PATH")
    identity = {"name": "test", "credentials": [{"accessKey": "dummy", "secretKey": "dummy"}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = _free_ports(
        [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    )
    command = ["weed", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", f"-dir={folder}"]
    command += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=16", "-volume.max=20"]
    command += ["-master.raftHashicorp", "-master.electionTimeout=300ms", "-master.heartbeatInterval=100ms"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-volume.minFreeSpace=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    options = {"endpoint_url": f"http://127.0.0.1:{ports['s3.port']}", "key": "dummy", "secret": "dummy"}
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        for name in [name for name in os.environ if name.upper().startswith("AWS_") or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", options["endpoint_url"])
        patch.setenv("FSSPEC_S3", json.dumps(options))  # for other processes
        patch.setitem(config.conf, "s3", options)
        with subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
            try:
                _wait_for(ports["s3.port"], server, folder / "log")
                (system := s3fs.S3FileSystem()).mkdir("shards")
                yield system
            finally:
                server.kill()
                for name, port in ports.items():  # it has no option for these
                    Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)


def _free_ports(names):
    with ExitStack() as stack:
        return {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}


def _wait_for(port, server, log):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
