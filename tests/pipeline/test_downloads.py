"""Downloads, against a server on loopback."""

import functools
import hashlib
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from edgernn import EdgeRNNError
from edgernn_build.datasets.public import PublicFile


def test_downloaded_once_checksummed_and_never_replaced_by_a_sample(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "data.csv").write_bytes(b"1\n2\n")
    with HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/data.csv"
        file = PublicFile("good", url, hashlib.sha256(b"1\n2\n").hexdigest())
        assert file.fetch(None).read_bytes() == b"1\n2\n"
        with pytest.raises(EdgeRNNError, match="checksum is wrong"):
            PublicFile("bad", url, "0" * 64).fetch(None)
        server.shutdown()
    assert file.fetch(None).read_bytes() == b"1\n2\n"
    with pytest.raises(EdgeRNNError, match=f"data.csv from {url} .*--data"):
        PublicFile("offline", url, file.digest).fetch(None)
    assert PublicFile("offline", url, file.digest).fetch(tmp_path) == tmp_path / "data.csv"
