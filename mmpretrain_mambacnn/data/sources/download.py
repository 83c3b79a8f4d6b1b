"""Partial downloads of the public data sets from their publishers' git repositories."""

import csv
import hashlib
import io
import os
import re
import subprocess
import tempfile
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock
from tqdm import tqdm

from ...errors import UserError
from .base import DataSource
from .registry import DOWNLOAD_NAMES, SOURCES

_GITHUB = "https://github.com"
_FILES_PER_REQUEST = 200
_CONNECT_TIMEOUT_SECONDS = 20
# Windows allows 260 characters for the whole path.
_MAX_NAME_BYTES = 100
# Windows accepts '%', but its shell and URLs interpret it.
_FORBIDDEN = re.compile(r'[<>:"/\\|?*%\x00-\x1f]')
_RESERVED = re.compile(r"(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|$)", re.I)


class _FetchError(Exception):
    """The repository is unreachable, or lacks a required path."""


def download_dataset(name: str, output_directory: Path, repository: str | None = None) -> Path:
    """Download a data set. An interrupted download resumes.

    Args:
        name: One of `DOWNLOAD_NAMES`.
        output_directory: Created only once the download is complete. If it already has any
            content, it is not modified.
        repository: A git URL to read instead of the publishers' repositories.

    Returns:
        `output_directory`.
    """
    validate_download_name(name)
    staging_directory = output_directory.parent / f".{output_directory.name}.partial"
    try:
        if is_downloaded(output_directory):
            return output_directory
        output_directory.parent.mkdir(parents=True, exist_ok=True)
        # Under distributed training, one rank downloads and the others wait for the lock.
        with FileLock(staging_directory.with_suffix(".lock")):
            if not is_downloaded(output_directory):
                _fetch_dataset(name, staging_directory, repository)
                staging_directory.rename(output_directory)
    except _FetchError as error:
        urls = " and ".join(
            f"{_GITHUB}/{s.repository}" for s in SOURCES if name in s.download_names
        )
        raise UserError(
            f"Cannot download {name}: {error}\n"
            f"Run the command again to resume, or get the images from {urls} "
            "and pass their directory as data_root."
        ) from error
    except OSError as error:
        raise UserError(f"Cannot download {name} into {output_directory}: {error}") from error
    return output_directory


def validate_download_name(name: str) -> None:
    """Raise `UserError` unless `name` is one of `DOWNLOAD_NAMES`."""
    if name not in DOWNLOAD_NAMES:
        raise UserError(f"Unknown data set {name!r}. Choose from {', '.join(DOWNLOAD_NAMES)}.")


def is_downloaded(directory: Path) -> bool:
    """Return whether `directory` exists. An empty directory or a file raises `UserError`."""
    if not os.path.lexists(directory):
        return False
    if not directory.is_dir() or not any(directory.iterdir()):
        raise UserError(f"{directory} exists and has no data. Remove it, or use another directory.")
    return True


def _fetch_dataset(name: str, root: Path, repository: str | None) -> None:
    host = (os.environ.get("MAMBACNN_DATA_MIRROR") or _GITHUB).rstrip("/")
    expected_paths: set[Path] = set()
    for source in (source for source in SOURCES if name in source.download_names):
        url = repository or f"{host}/{source.repository}"
        # The output files are the only state, so a killed git process corrupts nothing.
        with tempfile.TemporaryDirectory() as clone:
            # Without a timeout, git waits for minutes on a network that drops packets.
            _run_git("ls-remote", "--", url, "HEAD", timeout=_CONNECT_TIMEOUT_SECONDS)
            git = f"--git-dir={clone}"
            _run_git(git, "init", "--bare")
            _run_git(git, "remote", "add", "--", "origin", url)
            _run_git(git, "fetch", "--depth=1", "--filter=blob:none", "origin", source.commit)
            blobs = {root / path: blob for path, blob in _list_files(clone, source, name)}
            _fetch_files(clone, blobs, f"{name} from {source.repository}")
        expected_paths.update(blobs)
    # Remove what an earlier attempt fetched from another revision.
    for path in set(root.rglob("*")) - expected_paths:
        if path.is_file():
            path.unlink()


def _list_files(clone: str, source: DataSource, name: str) -> Iterator[tuple[Path, str]]:
    """Yield the relative output path and the blob id of each file of the download `name`."""
    for directory, paths in source.downloads.get(name, {}).items():
        used_names: set[str] = set()
        for path, blob in _list_blobs(clone, source.commit, paths).items():
            yield Path(directory, _create_portable_name(path, used_names)), blob
    if name in source.file_lists:
        blobs = _list_blobs(clone, source.commit, ())
        lines = source.file_lists[name].read_text(encoding="utf-8").splitlines()
        for row in csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE):
            if row["repository"] == source.repository:
                if not (listed_blob := blobs.get(row["repository_path"].encode())):
                    raise _FetchError(f"the repository has no {row['repository_path']}.")
                yield Path(row["path"]), listed_blob


def _list_blobs(clone: str, commit: str, paths: Sequence[str]) -> dict[bytes, str]:
    """Return the blob id of each file under the repository `paths`, by path."""
    listing = _run_git(f"--git-dir={clone}", "ls-tree", "-r", "-z", commit, "--", *paths)
    if not listing:
        raise _FetchError(f"the repository has no {' or '.join(paths)}.")
    entries = (entry.split(b"\t", 1) for entry in listing.split(b"\0")[:-1])
    return {path: details.split()[2].decode() for details, path in entries}


def _create_portable_name(path: bytes, used_names: set[str]) -> str:
    """Return a file name that is valid on every platform, and add it to `used_names`."""
    name = unicodedata.normalize("NFC", path.rpartition(b"/")[2].decode(errors="replace"))
    # Truncate the start: the end has the extension and the leaf map's key.
    tail = (
        _FORBIDDEN.sub("-", name).rstrip(". ").encode()[-_MAX_NAME_BYTES:].decode(errors="ignore")
    )
    if tail != name or _RESERVED.match(name) or name.casefold() in used_names:
        name = f"{hashlib.sha256(path).hexdigest()[:10]}-{tail}"
    used_names.add(name.casefold())
    return name


def _fetch_files(clone: str, blobs: dict[Path, str], label: str) -> None:
    missing = [path for path, blob in blobs.items() if not _matches_blob(path, blob)]
    with tqdm(desc=label, total=len(blobs), initial=len(blobs) - len(missing), unit="file") as bar:
        for start in range(0, len(missing), _FILES_PER_REQUEST):
            batch = missing[start : start + _FILES_PER_REQUEST]
            contents = _fetch_blobs(clone, [blobs[path] for path in batch])
            for path, content in zip(batch, contents, strict=True):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            bar.update(len(batch))


def _matches_blob(path: Path, blob: str) -> bool:
    """Return whether the file exists and has the git blob id `blob`."""
    if not path.is_file():
        return False
    content = path.read_bytes()
    digest = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False)
    return digest.hexdigest() == blob


def _fetch_blobs(clone: str, blobs: list[str]) -> Iterator[bytes]:
    request = "".join(f"{blob}\n" for blob in blobs).encode()
    # Negotiation would advertise the commit, and the server would then omit its blobs.
    git = (f"--git-dir={clone}", "-c", "fetch.negotiationAlgorithm=noop")
    _run_git(*git, "fetch", "--no-tags", "--filter=blob:none", "--stdin", "origin", stdin=request)
    stream = io.BytesIO(_run_git(*git, "cat-file", "--batch=%(objectsize)", stdin=request))
    for _ in blobs:
        yield stream.read(int(stream.readline()))
        stream.readline()


def _run_git(*arguments: str, stdin: bytes = b"", timeout: float | None = None) -> bytes:
    no_prompts = dict(GIT_TERMINAL_PROMPT="0", GIT_ASKPASS="", GCM_INTERACTIVE="never")
    defaults = dict(
        GIT_SSH_COMMAND="ssh -o BatchMode=yes",
        GIT_HTTP_LOW_SPEED_LIMIT="1",
        GIT_HTTP_LOW_SPEED_TIME="60",
    )
    try:
        return subprocess.run(
            ["git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", *arguments],
            input=stdin,
            env={**defaults, **os.environ, **no_prompts},
            timeout=timeout,
            capture_output=True,
            check=True,
        ).stdout
    except FileNotFoundError as error:
        raise _FetchError("git is not installed.") from error
    except subprocess.TimeoutExpired as error:
        raise _FetchError(f"the server did not respond within {timeout} seconds.") from error
    except subprocess.CalledProcessError as error:
        raise _FetchError(error.stderr.decode(errors="replace").strip()) from error
