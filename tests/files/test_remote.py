"""Files behind a URL, from a server that the test starts on loopback."""

import gzip
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pandas as pd
import pytest

import loader
from loader.files import remote
from tests.fakes import contents, flat
from tests.tables.writers import NAMED


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer(send=False)

    def do_GET(self):
        self.answer(send=True)

    def answer(self, send):
        path = self.server.folder / self.path.lstrip("/").partition("?")[0]
        if not path.is_file():
            return self.send_error(404)
        data = whole = path.read_bytes()
        self.server.last_headers = self.headers
        packed = getattr(self.server, "compresses", False) and "gzip" in self.headers["Accept-Encoding"]
        if packed:
            data = whole = gzip.compress(whole, mtime=0)
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        asked = asked if self.server.ranges else None
        self.send_response(206 if asked else 200)
        if packed:
            self.send_header("Content-Encoding", "gzip")
        if asked:
            data = whole[int(asked[1]) : int(asked[2]) + 1]
            self.send_header(
                "Content-Range", f"bytes {asked[1]}-{int(asked[1]) + len(data) - 1}/{len(whole)}"
            )
        if not (send and self.server.fault == "unannounced"):
            self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if send:
            self.wfile.write(data[: len(data) // 2] if self.server.fault else data)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", (0, 0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.fault, server.url = tmp_path, None, f"http://127.0.0.1:{server.server_port}"
        server.ranges = True
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


FRAME = pd.DataFrame({"x": np.arange(60.0), "y": np.ones(60), "label": np.arange(60) % 2})
FORMATS = ["a.parquet", "a.arrow", "ttree.root", "table.h5", "a.csv", "a.csv.gz", "a.npy", "packed.npz"]


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("name", FORMATS)
def test_a_url_gives_the_same_batches_as_the_local_file(server, name, ranges):
    server.ranges = ranges
    NAMED[name](server.folder / name, FRAME)
    sources = (server.folder / name, f"{server.url}/{name}?token=1", (server.folder / name).as_uri())
    runs = [
        contents(loader.BatchLoader(loader.Table(source, label="label"), batch_size=16)) for source in sources
    ]
    assert runs[0] == runs[1] == runs[2]


@pytest.mark.parametrize("fault", ["announced", "unannounced"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_connection_that_drops_is_an_error_and_never_a_short_epoch(server, name, fault):
    NAMED[name](server.folder / name, FRAME)
    table = loader.Table(f"{server.url}/{name}")
    server.fault = fault
    with loader.BatchLoader(table, batch_size=4) as batches:
        with pytest.raises(loader.DataError, match=re.escape(f"{server.url}/{name}")):
            list(batches)
        server.fault = None
        assert sorted(flat(batches)) == list(range(60))


@pytest.mark.parametrize("fault", ["announced", "unannounced"])
def test_a_connection_that_drops_while_opening_is_an_error_too(server, fault):
    (server.folder / "a.csv").write_text("x\n" + "1\n" * 999)
    server.fault = fault
    with pytest.raises(loader.DataError, match=r"a\.csv"):
        loader.Table(f"{server.url}/a.csv")


@pytest.mark.parametrize("name", ["a.parquet", "ttree.root", "table.h5", "a.npy"])
def test_a_server_that_offers_gzip_is_asked_for_the_bytes_as_stored(server, name):
    server.compresses = True
    NAMED[name](server.folder / name, FRAME)
    batch = loader.Table(f"{server.url}/{name}").batch()
    assert batch.features[:, 0].tolist() == FRAME["x"].tolist()


def test_configured_headers_are_still_sent(server, monkeypatch):
    server.compresses = True
    headers = {"X-Project": "jets", "accept-encoding": "gzip"}
    monkeypatch.setitem(fsspec.config.conf, "http", {"headers": headers})
    (server.folder / "a.bin").write_bytes(bytes(range(200)))
    handle = remote.Ranges(f"{server.url}/a.bin", 200)
    handle.seek(10)
    assert handle.read(5) == bytes(range(10, 15))
    assert server.last_headers["X-Project"] == "jets"


def test_a_missing_url_is_named(server):
    with pytest.raises(loader.DataError, match=r"nothing\.parquet: .*404"):
        loader.Jets(f"{server.url}/nothing.parquet")


def test_remote_folders_and_globs(tmp_path):
    for name in ("b.parquet", "a.parquet", "_hidden.parquet"):
        FRAME.to_parquet(tmp_path / name)
    for source in (tmp_path.as_uri(), f"{tmp_path.as_uri()}/[ab]*.parquet"):
        table = loader.Table(source)
        assert [file.rpartition("/")[2] for file, _ in table.locate([0, len(table) - 1])] == [
            "a.parquet",
            "b.parquet",
        ]
