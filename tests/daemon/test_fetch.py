"""`params fetch` against a gateway that lies. Only Filecoin has the bytes of a true one: see the unit tests."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from harness import PATIENCE, Service


class Liar(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path.startswith("/ipfs/Qm") else 404)
        self.end_headers()
        self.wfile.write(bytes(5000))


def test_wrong_content_never_gets_a_name(tmp_path):
    with HTTPServer(("127.0.0.1", 0), Liar) as gateway:
        threading.Thread(target=gateway.serve_forever, daemon=True).start()
        variables = {"IPFS_GATEWAY": f"http://127.0.0.1:{gateway.server_port}/ipfs/"}
        with Service(
            tmp_path / "log", "params", "fetch", "winning", "2KiB", "--dir", tmp_path / "keys", **variables
        ) as it:
            assert it.process.wait(PATIENCE) == 1 and it.logged("error: .*vk: .*not the published digest")
        gateway.shutdown()
    assert not list((tmp_path / "keys").iterdir())
