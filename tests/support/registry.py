"""A read-only OCI registry on loopback, with one BusyBox image in both Docker's and ORAS's form."""

import gzip
import hashlib
import io
import json
import os
import tarfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OCI = "application/vnd.oci.image"


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Registry(ThreadingHTTPServer):
    def __init__(self, apptainer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.blobs, self.manifests, self.requests = {}, {}, []
        self.login = None
        """If set, the Authorization for which it gives out a token."""
        self.gate = threading.Event()
        """Downloads wait while it is clear."""
        self.gate.set()
        self._add_docker(apptainer.sandbox)
        self.sif = self._blob("application/vnd.sylabs.sif.layer.v1.sif", apptainer.image.read_bytes())
        self.sif["annotations"] = {"org.opencontainers.image.title": "busybox.sif"}
        self._add("sif", self._blob("application/vnd.sylabs.sif.config.v1+json", b"{}"), self.sif)

    def downloads(self, blob):
        return sum(path.endswith(blob["digest"]) for path in self.requests)

    def push(self, value):
        """Move the Docker image's tag to one with another FROM_IMAGE."""
        self._add_docker(self._root, value)

    def _add_docker(self, root, value="image"):
        self._root = root
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name in ("bin", "etc"):
                tar.add(root / name, name)
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
            "os": "linux",
            "config": {
                "Entrypoint": ["printf", "[%s]"],
                "Cmd": ["default"],
                "Env": [f"FROM_IMAGE={value}"],
                "WorkingDir": "/etc",
            },
            "rootfs": {"type": "layers", "diff_ids": [digest_of(archive.getvalue())]},
        }
        self.layer = self._blob(f"{OCI}.layer.v1.tar+gzip", gzip.compress(archive.getvalue(), 1))
        self._add("busybox", self._blob(f"{OCI}.config.v1+json", json.dumps(config).encode()), self.layer)

    def _blob(self, kind, data):
        self.blobs[digest_of(data)] = data
        return {"mediaType": kind, "digest": digest_of(data), "size": len(data)}

    def _add(self, name, config, layer):
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{OCI}.manifest.v1+json",
            "config": config,
            "layers": [layer],
        }
        body = self.manifests[name] = json.dumps(manifest).encode()
        self.manifests[digest_of(body)] = body


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        if self.server.login and self.headers["Authorization"] != "Bearer granted":
            return self._challenge()
        name, kind, reference = [*self.path.split("/")[2:], "", ""][:3]
        tables = {"": {"": b"{}"}, "manifests": self.server.manifests, "blobs": self.server.blobs}
        body = tables.get(kind, {}).get(reference if reference.startswith("sha256:") else name)
        self.send_response(404 if body is None else 200)
        body = body or b""
        self.send_header("Content-Type", f"{OCI}.manifest.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Docker-Content-Digest", digest_of(body))
        self.end_headers()
        return body

    def do_GET(self):
        self.server.requests.append(self.path)
        if "/blobs/" in self.path:
            self.server.gate.wait()
        with suppress(ConnectionError):
            self.wfile.write(self.do_HEAD())

    def _challenge(self):
        is_known = self.path.startswith("/token?") and self.headers["Authorization"] == self.server.login
        body = b'{"token": "granted"}' if is_known else b""
        self.send_response(200 if is_known else 401)
        realm = f"http://{self.server.address}/token"
        self.send_header("WWW-Authenticate", f'Bearer realm="{realm}",service="test",scope="a:b:pull,push"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def log_message(self, *arguments):
        pass


@contextmanager
def running_registry(apptainer):
    with Registry(apptainer) as registry:
        thread = threading.Thread(target=registry.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield registry
        finally:
            registry.gate.set()
            registry.shutdown()
            thread.join()
