"""The instructor's secret, from which hidden inputs, mystery hearts and the project's phantoms derive."""

from __future__ import annotations

import hmac
import json
import secrets
from pathlib import Path

from cmrlab.errors import InputError
from cmrlab.files import read_manifest

FORMAT_VERSION = 1
SECRET = "secret.json"


def make_secret(folder: Path) -> None:
    """Give the instructor's folder a secret, unless it has one. Git is told to leave the folder out."""
    if (folder / SECRET).exists():
        return
    if folder.exists() and any(folder.glob("[!.]*")):
        raise InputError(f"{folder} holds other files and no {SECRET}; give --instructor a new folder")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / ".gitignore").open("a", encoding="utf-8") as file:
        file.write("\n*\n")
    (folder / SECRET).touch(mode=0o600)
    content = {"format_version": FORMAT_VERSION, "secret": secrets.token_hex(32)}
    (folder / SECRET).write_text(json.dumps(content), encoding="utf-8")


def read_secret(folder: str | Path) -> str:
    path = Path(folder).expanduser() / SECRET
    if not path.is_file():
        raise InputError(f"there is no {path}; give --instructor the folder that `cmrlab handouts` made")
    return str(read_manifest(path, FORMAT_VERSION, ["secret"])["secret"])


def derive(secret: str, *purpose: str) -> int:
    """A seed for one purpose. It gives away neither the secret nor the seed of any other purpose."""
    return int(hmac.new(secret.encode(), json.dumps(purpose).encode(), "sha256").hexdigest()[:15], 16)
