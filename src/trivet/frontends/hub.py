"""Files on the Hugging Face hub, named as hf://owner/repo[@revision]/file."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from trivet.errors import ModelError, ResourceError

_ADDRESS = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)")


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
        try:
            from huggingface_hub import errors, hf_hub_download
        except ImportError as error:  # a deployment with a shipped cache may leave it out
            raise ResourceError(
                f"a hub address needs huggingface_hub, which cannot be imported ({error}).\n"
                f"Fix: pip install huggingface-hub, or pass a local file."
            ) from None

        name = self.file if beside is None else str(PurePosixPath(self.file).parent / beside)
        what = f"{name!r} of {self.repo!r}"
        try:
            return Path(hf_hub_download(self.repo, name, revision=self.revision))
        except errors.LocalEntryNotFoundError:
            raise ResourceError(
                f"{what} is not in the local cache, and the hub could not be reached.\n"
                f"Fix: connect to the network and unset HF_HUB_OFFLINE, or pass a local file."
            ) from None
        except (errors.HfHubHTTPError, errors.EntryNotFoundError, ValueError) as error:
            raise ModelError(
                f"{what} could not be had from the hub: {str(error).strip().splitlines()[0]}\n"
                f"Fix: check the address, and for a private or gated model run `hf auth login`."
            ) from None
        except Exception as error:  # the network's and the disk's, whichever library raises them
            raise ResourceError(
                f"{what} could not be downloaded: {error}\nFix: try again, or pass a local file."
            ) from error
