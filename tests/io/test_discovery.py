from mmpretrain_mambacnn.io.discovery import find_files, find_images


def test_hidden_and_system_files_are_ignored(tmp_path):
    expected = ["a/x .JPG", "a/y.JPG.jpg", "b.jpeg"]
    for name in [*expected, "a/._x.jpg", "__MACOSX/x.jpg", ".git/x.png", ".DS_Store", "a/empty"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / name for name in expected]


def test_links_to_ancestors_are_not_followed_and_broken_links_are_returned(tmp_path):
    root = tmp_path / "root"
    (root / "a").mkdir(parents=True)
    (tmp_path / "outside.jpg").touch()
    for name, target in dict(up=root, above=tmp_path, loop="loop", dangling="absent").items():
        (root / "a" / name).symlink_to(target)
    assert find_files(root) == [root / "a/dangling", root / "a/loop"]
