"""The credentials in a tracking URI reach the server, and no message or file."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from medexp.errors import UserError
from medexp.runs.credentials import encode_credentials, mask_credentials, mask_uri, unmask_uri


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch):
    monkeypatch.setenv("MEDEXP_TRACKING_URI", "")


@pytest.fixture
def rejecting_server():
    """A loopback server that rejects every request and echoes its path. Yields its address and the logins it got."""
    logins = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            logins.append(base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode())
            self.send_response(401)
            self.end_headers()
            self.wfile.write(f"{logins[-1]} may not access {self.path}".encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", logins
        server.shutdown()


@pytest.mark.parametrize(
    ("typed_password", "password"),
    [
        ("SECRET", "SECRET"),
        ("SEC@RET", "SEC@RET"),
        ("SEC/RET", "SEC/RET"),
        ("SEC#RET?", "SEC#RET?"),
        ("SEC%2FRET%20", "SEC/RET "),
    ],
)
def test_sync_sends_the_password_and_never_prints_it(
    medexp, smoke_run, shared_outputs, rejecting_server, monkeypatch, typed_password, password
):
    address, logins = rejecting_server
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://kim:{typed_password}@{address}")
    outcome = medexp("sync", f"output_dir={shared_outputs}")
    assert outcome.refused("cannot be reached", "401")
    assert logins == [f"kim:{password}"]
    assert "SEC" not in outcome.out + outcome.err
    assert "RET" not in outcome.out + outcome.err


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql+psycopg2://kim:SEC@R/ET@127.0.0.1/db",
        "mysql://127.0.0.1/db?user=kim&password=SECRET",
        "mysql://127.0.0.1/db?password=SEC@RET",
        "http://127.0.0.1?token=SECRET",
        "https://SECRET@127.0.0.1",
        "kim:SECRET@127.0.0.1:5000",
    ],
)
def test_masking_covers_database_uris_and_tokens(uri):
    for text in (mask_uri(uri), mask_credentials(f"Request to '{uri}/api' failed", uri)):
        assert "SEC" not in text
        assert "ET" not in text


@pytest.mark.parametrize("uri", ["http://kim:123/x@127.0.0.1", "http://kim:a@127.0.0.1/b@127.0.0.2"])
def test_encode_credentials_rejects_an_ambiguous_host(uri):
    with pytest.raises(UserError, match="Percent-encode"):
        encode_credentials(uri)


@pytest.mark.parametrize("uri", ["http://127.0.0.1:5000", "https://127.0.0.1/user/kim@lab/proxy", "databricks"])
def test_encode_credentials_keeps_a_uri_without_a_password(uri):
    assert encode_credentials(uri) == uri


def test_masked_arguments_keep_the_password_out_of_hydra_files(toy, medexp, without_workers, tmp_path, monkeypatch):
    uri = "http://kim:SECRET#1@127.0.0.1:1"
    outcomes = [toy("sweep", f"tracking.uri={uri}")]
    assert unmask_uri("http://***@127.0.0.1:1") == uri
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    outcomes.append(medexp("train", "+experiment=ddh_xray", "--cfg", "job", "--resolve"))
    assert [outcome.status for outcome in outcomes] == [0, 0]
    assert "127.0.0.1:1" in outcomes[1].out
    assert not any("SECRET" in outcome.out + outcome.err for outcome in outcomes)
    assert list(toy.outputs.glob("sweeps/*/multirun.yaml"))
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]


def test_sweep_masks_password_from_config_file(toy, without_workers):
    with (toy.configs / "experiment/toy.yaml").open("a") as file:
        file.write("tracking:\n  uri: http://kim:SECRET@127.0.0.1:1\n")
    stored = (toy("sweep").folder / "multirun.yaml").read_text()
    assert "http://***@127.0.0.1:1" in stored
    assert "SECRET" not in stored
