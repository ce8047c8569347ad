"""A stand-in for lotus-miner: what it does for a remote worker, as Lotus's source has it. It needs no packages."""

import json
import threading
import urllib.error
import urllib.request
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

WORKERS_TOKEN, MINERS_TOKEN, READERS_TOKEN = "secret-of-the-worker", "secret-of-the-miner", "secret-of-a-reader"
RIGHTS = {WORKERS_TOKEN: ["read", "admin"], MINERS_TOKEN: ["read", "admin"], READERS_TOKEN: ["read"]}


def post(url: str, body: bytes, token: str = MINERS_TOKEN) -> tuple[int, bytes]:
    request = urllib.request.Request(url, body, {"Authorization": f"Bearer {token}"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=600) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def encode(method: str, *params: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": 7, "method": f"Filecoin.{method}", "params": params}).encode()


def call(url: str, method: str, *params: object) -> Any:
    answer = json.loads(post(url, encode(method, *params))[1])
    if "error" in answer or answer["id"] != 7:
        raise RuntimeError(answer)
    return answer["result"]


class Miner(ThreadingHTTPServer):
    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.session = str(uuid.uuid4())
        self.info = f"{WORKERS_TOKEN}:/ip4/127.0.0.1/tcp/{self.server_port}/http"
        # For each task type, the URL of its worker and what that said of itself.
        self.workers: dict[str, str] = {}
        self.declared: dict[str, Any] = {}
        # By the call's UUID: the method, the proof and the error.
        self.returns: dict[str, list[Any]] = {}
        # By the sector's number.
        self.vanilla: dict[int, bytes] = {}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def answer(self, method: str, params: list[Any]) -> object:
        match method:
            case "Session":
                return self.session
            case "AuthVerify":
                return RIGHTS[params[0]]
            case "WorkerConnect":
                (url,) = params
                if call(url, "Version") >> 8 != 0x0107 or not uuid.UUID(call(url, "Session")).int:
                    raise KeyError(url)
                for task in call(url, "TaskTypes"):
                    self.declared[task], self.workers[task] = call(url, "Info"), url
            case "ReturnSealCommit2" | "ReturnProveReplicaUpdate2":
                self.returns[params[0]["ID"]] = [method, *params[1:]]
            case "StorageFindSector":
                return [{"BaseURLs": [f"http://127.0.0.1:{self.server_port}/{path}" for path in ("gone", "remote")]}]
            case _:
                raise KeyError(method)
        return None


class Handler(BaseHTTPRequestHandler):
    server: Miner

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != f"Bearer {WORKERS_TOKEN}":
            status, body = 401, b""
        elif self.path == "/rpc/v0":
            try:
                outcome = {"result": self.server.answer(request["method"].removeprefix("Filecoin."), request["params"])}
            except KeyError as error:
                outcome = {"error": {"code": 1, "message": f"unknown: {error}"}}
            status, body = 200, json.dumps({"jsonrpc": "2.0", "id": request["id"]} | outcome).encode()
        else:
            proof = self.server.vanilla.get(request["Sector"]["SectorNumber"])
            status, body = (200, proof) if proof and self.path == "/remote/vanilla/single" else (500, b"no such file")
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass
