"""Downloads from local repositories that have the publishers' layout."""

import subprocess
from argparse import ArgumentParser
from concurrent.futures import ThreadPoolExecutor

import pytest

from mmpretrain_mambacnn.cli import download as command
from mmpretrain_mambacnn.data.sources import download as module
from mmpretrain_mambacnn.data.sources.download import download_dataset
from mmpretrain_mambacnn.data.sources.registry import SOURCES
from mmpretrain_mambacnn.errors import UserError

LAB_CLASSES = ("healthy", "Early_blight", "Late_blight", "Leaf_Mold", "Septoria_leaf_spot")
LAB = [
    "leaf-map.json",
    *(f"raw/color/Tomato___{name}/0a1b___GH_HL Leaf 12.3.JPG" for name in LAB_CLASSES),
]
FIELD = [f"{directory}/plain.jpg" for directory in SOURCES[1].downloads["plantdoc"]]
NON_PORTABLE = [
    f"train/Tomato leaf/{name}"
    for name in (
        *("a?b.jpg", "a*b.jpg", "a%20b.jpg", 'a"\\\n.jpg', "Leaf.jpg", "leaf.jpg"),
        *("dot.jpg", "dot.jpg.", "dot.jpg ", "CON.jpg", "nul", "é" * 125 + ".jpg"),
        *(start + "x" * 232 + "___RS_HL 9653.JPG" for start in ("first_", "second")),
    )
]
OTHER_LAB, OTHER_FIELD = (
    [f"{path}/same.jpg" for paths in source.downloads["out-of-scope"].values() for path in paths]
    for source in SOURCES[:2]
)
UNUSED = ["raw/grayscale/Tomato___healthy/a.JPG", "raw/color/Potato___Early_blight/a.JPG"]


def create_repository(directory, paths, filters=True):
    """Create a bare repository whose files contain their own paths, and return its commit."""
    git = ["git", f"--git-dir={directory}"]
    directory.mkdir(parents=True)
    subprocess.run([*git, "init", "--quiet", "--bare", "--initial-branch=master"], check=True)
    subprocess.run([*git, "config", "uploadpack.allowFilter", str(filters)], check=True)
    script = b"commit refs/heads/master\ncommitter A <a@example.org> 0 +0000\ndata 0\n"
    for path in map(str.encode, paths):
        quoted = b"".join(b"\\%03o" % byte for byte in path)
        script += b'M 644 inline "%s"\ndata %d\n%s\n' % (quoted, len(path), path)
    subprocess.run([*git, "fast-import", "--quiet"], input=script, check=True)
    commit = subprocess.check_output([*git, "rev-parse", "master"], text=True).strip()
    # The publisher's head moves on, and no longer has the files.
    script = b"commit refs/heads/master\ncommitter A <a@example.org> 1 +0000\ndata 0\n"
    script += b"from %s\ndeleteall\n" % commit.encode()
    subprocess.run([*git, "fast-import", "--quiet"], input=script, check=True)
    return commit


def read_source_paths(directory):
    """Map each file under `directory` to the path that it has at the publisher."""
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes().decode() for path in files}


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    """The URL of a local mirror, and the sources pinned to its commits."""
    root = tmp_path_factory.mktemp("mirror")
    contents = (LAB + OTHER_LAB + UNUSED, FIELD + NON_PORTABLE + OTHER_FIELD)
    return root.as_uri(), [
        source._replace(commit=create_repository(root / source.repository, paths))
        for source, paths in zip(SOURCES[:2], contents, strict=True)
    ]


@pytest.fixture(autouse=True)
def use_local_mirror(mirror, monkeypatch):
    monkeypatch.setenv("MAMBACNN_DATA_MIRROR", mirror[0])
    monkeypatch.setattr(module, "SOURCES", list(mirror[1]))
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")


def run_command(*arguments):
    parser = ArgumentParser()
    command.add_arguments(parser)
    return command.run(parser.parse_args(map(str, arguments)))


def test_only_the_needed_files_are_transferred(tmp_path, monkeypatch):
    fetch_files, absent = module._fetch_files, []

    def count_missing_blobs(clone, *rest):
        fetch_files(clone, *rest)
        objects = module._run_git(
            "-C", clone, "rev-list", "--objects", "--missing=print", module.SOURCES[0].commit
        )
        absent.append(sum(line.startswith(b"?") for line in objects.splitlines()))

    monkeypatch.setattr(module, "_fetch_files", count_missing_blobs)
    output_directory = tmp_path / "plantvillage"
    assert download_dataset("plantvillage", output_directory) == output_directory
    assert read_source_paths(output_directory) == {path: path for path in LAB}
    assert absent == [len(OTHER_LAB + UNUSED)]
    assert list(tmp_path.glob("*/raw")) == [output_directory / "raw"]


def test_a_repository_without_partial_clones_is_supported(tmp_path):
    commit = create_repository(tmp_path / "plain", LAB + UNUSED, filters=False)
    module.SOURCES[0], url = SOURCES[0]._replace(commit=commit), (tmp_path / "plain").as_uri()
    assert sorted(
        read_source_paths(download_dataset("plantvillage", tmp_path / "out", url))
    ) == sorted(LAB)


def test_listed_files_are_fetched_from_their_own_repository(tmp_path):
    rows = [("path", "repository", "repository_path")]
    rows += [("a.jpg", SOURCES[0].repository, LAB[1]), ("b/c.jpg", SOURCES[1].repository, FIELD[0])]
    (tmp_path / "files.tsv").write_text("\n".join(map("\t".join, rows)))
    file_lists = {"plantdoc": tmp_path / "files.tsv"}
    module.SOURCES[:] = [s._replace(downloads={}, file_lists=file_lists) for s in module.SOURCES]
    actual = read_source_paths(download_dataset("plantdoc", tmp_path / "out"))
    assert actual == {"a.jpg": LAB[1], "b/c.jpg": FIELD[0]}


def test_names_are_valid_on_windows_and_no_file_is_lost(tmp_path):
    files = read_source_paths(download_dataset("plantdoc", tmp_path / "plantdoc"))
    assert sorted(files.values()) == sorted(FIELD + NON_PORTABLE)
    assert len({path.casefold() for path in files}) == len(files)
    assert all(files[path] == path for path in FIELD)
    names = [path.rpartition("/")[2] for path in files]
    assert sum(name.endswith("___RS_HL 9653.JPG") for name in names) == 2
    for name in names:
        assert len(name.encode()) <= 111
        assert name[-1] not in ". "
        assert not set(name) & set('?*%"\\\n')
        assert name.split(".")[0].lower() not in ("con", "nul")


def test_an_interrupted_download_is_hidden_and_resumes(tmp_path, monkeypatch):
    fetch_blobs, requests = module._fetch_blobs, []

    def interrupt_third_request(clone, blobs):
        requests.append(blobs)
        if len(requests) == 3:
            raise KeyboardInterrupt
        return fetch_blobs(clone, blobs)

    monkeypatch.setattr(module, "_FILES_PER_REQUEST", 2)
    monkeypatch.setattr(module, "_fetch_blobs", interrupt_third_request)
    output_directory = tmp_path / "plantvillage"
    with pytest.raises(KeyboardInterrupt):
        download_dataset("plantvillage", output_directory)
    assert not output_directory.exists()

    half_written = next(tmp_path.rglob("leaf-map.json"))
    half_written.write_text("leaf")
    half_written.with_name("withdrawn.JPG").touch()
    assert read_source_paths(download_dataset("plantvillage", output_directory)) == {
        path: path for path in LAB
    }
    assert sum(map(len, requests[3:])) == 3


def test_two_downloads_at_once_give_one_complete_directory(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(download_dataset, ["plantvillage"] * 2, [tmp_path / "out"] * 2)
    assert first == second
    assert sorted(read_source_paths(first)) == sorted(LAB)


def test_an_existing_directory_is_not_modified(tmp_path):
    with pytest.raises(UserError, match="has no data"):
        download_dataset("plantvillage", tmp_path)
    (tmp_path / "mine.jpg").write_text("mine")
    assert read_source_paths(download_dataset("plantvillage", tmp_path)) == {"mine.jpg": "mine"}


@pytest.mark.parametrize("problem", ["unreachable", "no git", "missing class"])
def test_download_error_names_the_source(tmp_path, monkeypatch, problem):
    url, reason = (tmp_path / "repository").as_uri(), "repository"
    if problem == "no git":
        monkeypatch.setenv("PATH", str(tmp_path))
        reason = "git is not installed"
    elif problem == "missing class":
        commit = create_repository(tmp_path / "repository", LAB[:-1])
        module.SOURCES[0] = SOURCES[0]._replace(commit=commit)
        reason = "has no raw/color/Tomato___Septoria_leaf_spot"
    advice = "https://github.com/spMohanty/PlantVillage-Dataset .*data_root"
    with pytest.raises(UserError, match=f"(?s){reason}.*{advice}"):
        download_dataset("plantvillage", tmp_path / "out", url)
    assert not (tmp_path / "out").exists()


def test_the_command_fetches_each_data_set_once(tmp_path, capsys):
    names = {"plantvillage", "plantdoc", "out-of-scope"}
    assert run_command(*names, "--dest", tmp_path) == 0
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} == names
    others = tmp_path / "out-of-scope"
    assert sorted(read_source_paths(others).values()) == sorted(OTHER_LAB + OTHER_FIELD)
    assert [len(list((others / kind).iterdir())) for kind in ("lab", "field")] == [3, 15]
    assert "100%" in capsys.readouterr().err

    assert run_command("plantdoc", "--dest", tmp_path) == 0
    assert "already exists" in capsys.readouterr().out


def test_the_command_checks_every_name_first(tmp_path):
    with pytest.raises(UserError, match="Choose from .*plantdoc, plantvillage"):
        run_command("plantdoc", "imagenet", "--dest", tmp_path)
    assert not any(tmp_path.iterdir())
