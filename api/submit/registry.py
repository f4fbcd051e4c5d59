"""Asking an OCI registry which digest a tag has now. Apptainer has no command that only asks."""

import json
import os
import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode
from urllib.request import Request, parse_http_list, parse_keqv_list, urlopen

from pilotage.core.payload.image_cache import DIGEST

_TAGGED = re.compile(
    r"(?:docker|oras)://(?:(localhost|[\w.-]+:\d+|[\w-]+(?:\.[\w-]+)+)/)?([\w./-]+)(?::([\w.-]+))?", re.ASCII
)
_DOCKER_HUB = (None, "docker.io", "index.docker.io", "registry-1.docker.io")
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json"
)
_LOGIN_FILES = (".apptainer/docker-config.json", ".singularity/docker-config.json", ".docker/config.json")
_LONGEST_ANSWER = 4 * 2**20


def digest_of_tag(image: bytes, environ: Mapping[str, str], timeout: float) -> bytes:
    """Raises OSError with the cause. The login is found as for `apptainer pull`."""
    if (parts := _TAGGED.fullmatch(os.fsdecode(image))) is None:
        raise OSError("only the tags of docker:// and oras:// can be looked up")
    host, name, tag = parts.groups()
    if host in _DOCKER_HUB:
        host, name = "registry-1.docker.io", name if "/" in name else f"library/{name}"
    path, registry = f"{host}/v2/{name}/manifests/{tag or 'latest'}", _Registry(host, environ, timeout)
    try:
        try:
            return registry.digest(f"https://{path}")
        except URLError as error:
            if isinstance(error, HTTPError) or not registry.may_be_plain:
                raise
            return registry.digest(f"http://{path}")
    except URLError as error:
        raise OSError(str(error if isinstance(error, HTTPError) else error.reason)) from None
    except (HTTPException, ValueError, LookupError, TypeError, AttributeError):
        raise OSError("its answer makes no sense") from None


class _Registry:
    """One registry, with the user's login for it."""

    def __init__(self, host: str, environ: Mapping[str, str], timeout: float) -> None:
        self._host, self._environ, self._timeout = host, environ, timeout
        is_local = host.partition(":")[0] in ("localhost", "127.0.0.1")
        self.may_be_plain = is_local or (self._setting("NOHTTPS") or "").lower() in ("1", "t", "true")

    def digest(self, url: str) -> bytes:
        authorization = None
        try:
            answer = self._ask("HEAD", url, None)  # Docker Hub does not count this as a pull.
        except HTTPError as error:
            if error.code != 401:
                raise
            authorization = self._answer_challenge(error.headers.get("WWW-Authenticate", ""))
            answer = self._ask("HEAD", url, authorization)
        with answer:
            if DIGEST.fullmatch(digest := answer.headers.get("Docker-Content-Digest", "").encode()):
                return digest
        with self._ask("GET", url, authorization) as answer:
            return b"sha256:" + sha256(answer.read(_LONGEST_ANSWER)).hexdigest().encode()

    def _answer_challenge(self, challenge: str) -> str | None:
        scheme, _, rest = challenge.partition(" ")
        if scheme.lower() != "bearer":
            return self._login()
        fields = parse_keqv_list(parse_http_list(rest))
        realm = fields.pop("realm")
        if not realm.startswith(("https://", "http://") if self.may_be_plain else "https://"):
            raise OSError("it asks for a login over an unencrypted connection")
        with self._ask(
            "GET", f"{realm}{'&' if '?' in realm else '?'}{urlencode(fields)}", self._login()
        ) as answer:
            granted = json.loads(answer.read(_LONGEST_ANSWER))
        return f"Bearer {granted.get('token') or granted['access_token']}"

    def _ask(self, method: str, url: str, authorization: str | None) -> HTTPResponse:
        request = Request(url, method=method, headers={"Accept": _MANIFESTS + ", application/json"})
        if authorization:
            request.add_unredirected_header("Authorization", authorization)
        try:
            answer: HTTPResponse = urlopen(request, timeout=self._timeout)
        except HTTPError as error:
            error.close()
            raise
        return answer

    def _login(self) -> str | None:
        if (user := self._setting("DOCKER_USERNAME")) and (password := self._setting("DOCKER_PASSWORD")):
            return "Basic " + b64encode(os.fsencode(f"{user}:{password}")).decode()
        hosts = _DOCKER_HUB if self._host in _DOCKER_HUB else (self._host,)
        home = Path(self._environ.get("HOME", "/"))
        for path in filter(None, (self._setting("AUTH_FILE"), *(home / name for name in _LOGIN_FILES))):
            with suppress(OSError, ValueError, LookupError):
                for place, entry in json.loads(Path(path).read_bytes())["auths"].items():
                    if place.rpartition("://")[2].partition("/")[0] in hosts and entry.get("auth"):
                        return f"Basic {entry['auth']}"
        return None

    def _setting(self, name: str) -> str | None:
        return self._environ.get(f"APPTAINER_{name}") or self._environ.get(f"SINGULARITY_{name}")
