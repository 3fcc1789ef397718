"""Files on the Hugging Face hub, named as hf://owner/repo[@revision]/file, and its repositories."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from trivet.errors import Error, ModelError, ResourceError

_ADDRESS = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_CONNECT = "Fix: connect to the network and unset HF_HUB_OFFLINE, or pass a local file."


@dataclass(frozen=True)
class HubFile:
    repo: str
    revision: str | None
    file: str

    @classmethod
    def parse(cls, address: str) -> HubFile:
        if (parts := _ADDRESS.fullmatch(address)) is None:
            raise ModelError(
                f"{address!r} does not name a file on the hub.\n"
                f"Fix: write hf://owner/repo/file, or hf://owner/repo@revision/file."
            )
        return cls(parts["repo"], parts["revision"] and unquote(parts["revision"]), parts["file"])

    def fetch(self, beside: str | None = None) -> Path:
        """The file in the hub's local cache, or another that lies beside it."""
        name = self.file if beside is None else str(PurePosixPath(self.file).parent / beside)
        return _downloaded(self.repo, self.revision, name)


class Snapshot:
    """One commit of a repository. When the hub does not answer, it is what the local cache has."""

    def __init__(self, repo: str, revision: str | None) -> None:
        self.repo, self._revision, hub = repo, revision or "main", _library()
        self._home = Path(hub.constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
        try:
            info = hub.HfApi().model_info(
                repo, revision=revision, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT
            )
            self._commit, files = str(info.sha), [file.rfilename for file in info.siblings or ()]
            self._online = True
        except Exception as error:
            self._commit, self._online = self._cached_commit(), False
            folder = self._home / "snapshots" / self._commit
            paths = folder.rglob("*") if _COMMIT.fullmatch(self._commit) else ()
            if not (files := [str(path.relative_to(folder)) for path in paths if path.is_file()]):
                raise _failure(repr(repo), error) from None
        self.files = dict.fromkeys(sorted(files))

    def fetch(self, file: str) -> Path:
        path = self._home / "snapshots" / self._commit / file
        if not path.is_file():
            path = _downloaded(self.repo, self._commit, file)
        if self._online and self._cached_commit() != self._commit:
            # Only a download by a revision's name tells the cache which commit that stands for.
            with suppress(Error):
                _downloaded(self.repo, self._revision, file)
        return path

    def address_of(self, file: str) -> str:
        return f"hf://{self.repo}@{self._commit}/{file}"

    def lack(self, what: str, fix: str) -> Error:
        if self._online:
            return ModelError(f"{self.repo!r} has no {what}.\nFix: {fix}.")
        return ResourceError(
            f"{self.repo!r} has no {what} in the local cache, and the hub could not be reached.\n"
            f"{_CONNECT}"
        )

    def _cached_commit(self) -> str:
        with suppress(OSError, ValueError):
            return (self._home / "refs" / self._revision).read_text().strip()
        return self._revision


def _library() -> Any:
    try:
        import huggingface_hub.constants
        import huggingface_hub.errors
    except ImportError as error:  # a deployment with a shipped cache may leave it out
        raise ResourceError(
            f"a hub address needs huggingface_hub, which cannot be imported ({error}).\n"
            f"Fix: pip install huggingface-hub, or pass a local file."
        ) from None
    return huggingface_hub


def _downloaded(repo: str, revision: str | None, file: str) -> Path:
    """The library shows its progress, if stderr is a terminal."""
    hub = _library()
    try:
        return Path(hub.hf_hub_download(repo, file, revision=revision))
    except Exception as error:  # the network's and the disk's, whichever library raises them
        raise _failure(f"{file!r} of {repo!r}", error) from None


def _failure(what: str, error: Exception) -> Error:
    errors, reason = _library().errors, (str(error).strip() or repr(error)).splitlines()[0]
    if isinstance(error, errors.LocalEntryNotFoundError | errors.OfflineModeIsEnabled):
        return ResourceError(
            f"{what} is not in the local cache, and the hub could not be reached.\n{_CONNECT}"
        )
    if isinstance(error, errors.GatedRepoError):
        return ModelError(
            f"{what} is gated, and this account has no access to it.\n"
            f"Fix: ask for access on its page on the hub, and run `hf auth login`."
        )
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if status in (400, 401, 403, 404) or isinstance(error, errors.EntryNotFoundError | ValueError):
        return ModelError(
            f"{what} could not be had from the hub: {reason}\n"
            f"Fix: check the name or path, and for a private or gated model run `hf auth login`."
        )
    return ResourceError(
        f"{what} could not be downloaded: {reason}\nFix: try again, or pass a local file."
    )
