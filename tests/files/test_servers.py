"""S3 and FTP through their real clients, busy servers, and how much is fetched. All is on loopback."""

import gc
import io
import logging
import re
import threading
import weakref
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
import uproot
from fsspec.implementations.memory import MemoryFileSystem

import loader
from loader.files import remote
from tests.fakes import flat, run_script
from tests.files.test_remote import FRAME, Handler

_ETAG = '<ETag>"0"</ETag>'


class Bucket(Handler):
    """As much of S3 as reading needs. The next `server.busy` requests are refused or cut off."""

    def end_headers(self):
        self.send_header("ETag", '"0"')
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        super().end_headers()

    def answer(self, send):
        if self.server.busy:
            self.server.busy -= 1
            return self.send_error(503) if self.server.busy % 2 else None
        query = parse_qs(urlsplit(self.path).query)
        if "list-type" not in query:
            return super().answer(send)
        files = sorted((self.server.folder / "bucket").glob(query.get("prefix", [""])[0] + "*"))
        items = (
            f"<Contents><Key>{f.name}</Key><Size>{f.stat().st_size}</Size>{_ETAG}</Contents>" for f in files
        )
        body = (
            f"<ListBucketResult><IsTruncated>false</IsTruncated>{''.join(items)}</ListBucketResult>".encode()
        )
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "bucket").mkdir()
    for name in ("a", "b"):
        FRAME.to_parquet(tmp_path / "bucket" / f"{name}.parquet", row_group_size=20)
    return tmp_path


@pytest.fixture
def server(folder, monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", (0, 0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.folder, server.fault, server.ranges, server.busy = folder, None, True, 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def values(source):
    batches = loader.BatchLoader(loader.Table(source), batch_size=16, chunk_size=32)
    return sorted(x for batch in batches for x in batch.features[:, 0].tolist())


def test_s3_files_patterns_and_folders(server, monkeypatch):
    pytest.importorskip("s3fs")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    client = {"endpoint_url": server.url, "region_name": "test"}
    options = {"key": "test", "secret": "test", "client_kwargs": client}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    assert values("s3://bucket/a.parquet") == list(range(60))
    assert values("s3://bucket/*.parquet") == values("s3://bucket") == sorted([*range(60)] * 2)


@pytest.mark.filterwarnings("ignore:The asyn(core|chat) module is deprecated:DeprecationWarning")
def test_an_ftp_pattern_keeps_its_host(folder):
    pytest.importorskip("pyftpdlib")
    from pyftpdlib import authorizers, handlers, servers

    class Guest(handlers.FTPHandler):
        authorizer = authorizers.DummyAuthorizer()

    Guest.authorizer.add_anonymous(str(folder))
    logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())
    server, done = servers.FTPServer(("127.0.0.1", 0), Guest), threading.Event()

    def serve():
        while not done.is_set():
            server.serve_forever(0.01, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        assert values(f"ftp://127.0.0.1:{server.address[1]}/bucket/*.parquet") == sorted([*range(60)] * 2)
    finally:
        done.set()
        thread.join()


def test_a_passing_fault_is_outlasted_and_a_lasting_one_is_named(server):
    url = f"{server.url}/bucket/a.parquet"
    server.busy = 3
    table = loader.Table(url)
    server.busy = 3
    assert sorted(flat(loader.BatchLoader(table))) == list(range(60))
    server.busy = 999
    with pytest.raises(loader.DataError, match=re.escape(url)):
        list(loader.BatchLoader(table))


def write_hdf5(stream, frame, **options):
    with h5py.File(stream, "w") as file:
        for name in frame:
            file.create_dataset(name, data=frame[name], **options)


def write_root(stream, frame):
    stream.close = lambda: None
    with uproot.recreate(stream) as file:
        file.mktree("t", dict(frame.dtypes))
        for start in range(0, len(frame), 10_000):
            file["t"].extend({name: frame[name].to_numpy()[start : start + 10_000] for name in frame})


def test_a_retried_read_leaves_nothing_of_its_caller_to_the_garbage_collector(server):
    def read():
        held = np.zeros(1)
        server.busy = 3
        assert remote.Ranges(f"{server.url}/bucket/a.parquet", 100).read(4) == b"PAR1"
        return weakref.ref(held)

    gc.disable()
    try:
        assert read()() is None
    finally:
        gc.enable()


def test_h5py_garbage_on_the_fetching_thread_deadlocks_no_read_whenever_it_is_collected(server):
    write_hdf5(server.folder / "a.h5", FRAME, compression="gzip", chunks=(16,))
    source = f"""
        import faulthandler, gc, threading, fsspec.asyn, h5py, loader
        from fsspec.implementations.http import HTTPFileSystem
        from loader.files.cursor import whole
        from loader.files.file import File
        from loader.files.hdf5.reader import Hdf5Reader

        spaces, fetch = [h5py.h5s.create_simple((1,)) for _ in range(999)], HTTPFileSystem._cat_file

        async def littering(*arguments, **options):
            cycle = [spaces.pop()]
            cycle.append(cycle)
            del cycle
            [[] for _ in range(3 * gc.get_threshold()[0])]  # Enough to start a collection.
            return await fetch(*arguments, **options)

        HTTPFileSystem._cat_file = littering
        faulthandler.dump_traceback_later(60, exit=True)
        table = whole(Hdf5Reader(File("{server.url}/a.h5")))
        print(table["x"].to_pylist() == list(range(60)), len(spaces) < 999, gc.isenabled())

        class Slow:  # It keeps a collection on the fetching thread going until the read has h5py's lock.
            def __del__(self):
                collecting.set()
                locked.wait(60)
                spaces.pop()

        def collect():
            garbage = Slow()
            garbage.cycle = garbage
            del garbage
            gc.collect(0)

        file, collecting, locked = File("{server.url}/a.h5"), threading.Event(), threading.Event()
        gc.disable()
        gc.disable = locked.set
        fsspec.asyn.get_loop().call_soon_threadsafe(collect)
        print(collecting.wait(60), Hdf5Reader(file).segments == [60])
    """
    assert run_script(source).split() == ["True"] * 5


WRITERS = {
    "plain.h5": write_hdf5,
    "packed.h5": lambda stream, frame: write_hdf5(stream, frame, compression="lzf", chunks=(15_000,)),
    "a.root": write_root,
    "a.parquet": lambda stream, frame: frame.to_parquet(stream, row_group_size=10_000, use_dictionary=False),
    "a.feather": lambda stream, frame: frame.to_feather(stream, chunksize=10_000),
    "a.npz": lambda stream, frame: np.savez(stream, **frame),
}


@pytest.mark.parametrize("name", WRITERS)
def test_an_epoch_fetches_little_more_than_the_columns_in_use(name, monkeypatch):
    frame = pd.DataFrame(np.random.default_rng(0).random((60_000, 6)), columns=list("abcdef"))
    WRITERS[name](stream := io.BytesIO(), frame)
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    MemoryFileSystem().pipe(f"/{name}", stream.getvalue())
    table, sizes, cat = loader.Table(f"memory://{name}", columns=["a", "d"]), [], MemoryFileSystem.cat_file

    def counted(*arguments, **options):
        sizes.append(len(data := cat(*arguments, **options)))
        return data

    monkeypatch.setattr(MemoryFileSystem, "cat_file", counted)
    for batch in loader.BatchLoader(table, batch_size=1000, chunk_size=20_000, threads=0):
        np.testing.assert_array_equal(batch.features, frame[["a", "d"]].to_numpy("f4")[batch.ids])
    most = 2 if name == "a.root" else 1.3  # Older releases of uproot read one basket past the end.
    assert 0.8 < sum(sizes) / frame[["a", "d"]].to_numpy().nbytes < most


def test_a_program_ends_cleanly_while_a_remote_read_is_stuck(folder):
    source = f"""
        import threading, time, loader
        from fsspec.implementations.local import LocalFileSystem

        class Released:
            def __del__(self, sleep=time.sleep):  # The read returns while the interpreter is ending.
                self.event.set()
                sleep(0.2)

        table = loader.Table({(folder / "bucket" / "a.parquet").as_uri()!r})
        stuck, last, cat = threading.Event(), Released(), LocalFileSystem.cat_file
        last.event = released = threading.Event()
        LocalFileSystem.cat_file = lambda *a, **k: (stuck.set(), released.wait(60), cat(*a, **k))[-1]
        threading.Thread(target=lambda: table[0], daemon=True).start()
        threading.excepthook = lambda failure: print(type(failure.exc_value).__name__)
        print(stuck.wait(60))
    """
    assert run_script(source).split()[0] == "True"


def test_a_program_ends_cleanly_while_a_daemon_thread_has_an_hdf5_file_open(tmp_path):
    write_hdf5(tmp_path / "a.h5", FRAME)
    source = f"""
        import threading, loader
        from loader.files import remote
        from loader.files.hdf5.reader import Hdf5Reader

        table, reading, convert = loader.Table({str(tmp_path)!r}), threading.Event(), Hdf5Reader._table
        awaited, wait_for = threading.Event(), remote.EXIT._change.wait_for
        remote.EXIT._change.wait_for = lambda *arguments: (awaited.set(), wait_for(*arguments))

        def until_the_exit(*arguments):
            reading.set()
            print(awaited.wait(60), flush=True)
            return convert(*arguments)

        Hdf5Reader._table = until_the_exit
        threading.Thread(target=lambda: table[0], daemon=True).start()
        print(reading.wait(60), flush=True)
    """
    assert run_script(source).split() == ["True", "True"]
