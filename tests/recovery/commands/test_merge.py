import os
import random
import shutil
import tempfile
from pathlib import Path

import pytest

from corpora.repositories import commit, git, linked_worktree, write
from storemend import recovery
from storemend.recovery import MergeRefusedError
from tests.recovery.scenes import FILES, LINES, held, listed, make_dirty, project, run
from tests.support import contents

ODD_NAMES = [
    *(
        "with space",
        "-dash",
        "new\nline",
        "tab\there",
        'quo"te',
        "back\\slash",
        "é/日本",
        "*",
        ":(x)",
    ),
    *("\x1b[31mred", os.fsdecode(b"latin\xe9"), ":/top/a", "line\nfolder/a", "[a]/b", "# x"),
]


def merged_exactly(source, ended, **options):
    """Merge, and require the source to be what the run left, and its index untouched."""
    index, wanted = (source / ".git/index").read_bytes(), held(ended.path)
    outcome = recovery.merge_recovery(source, ended.id, **options)
    assert {n: f for n, f in held(source).items() if not n.endswith(".log")} == wanted
    assert (source / ".git/index").read_bytes() == index
    return outcome


def refused(source, ended, reason, **options):
    before = held(source)
    found = recovery.inspect_recovery(source, ended.id)
    assert not (found.can_merge_three_way if options else found.can_merge)
    with pytest.raises(MergeRefusedError, match=reason) as refusal:
        recovery.merge_recovery(source, ended.id, **options)
    assert f"recovery keep {ended.id}" in refusal.value.next_action
    assert held(source) == before


def test_every_kind_of_change_arrives_exactly():
    names = ("gone/deep/x", "to-folder", "to-file/x", "to-link/x", "tool", "was-link", "old-name")
    source = project(FILES | {name: f"{name}\n" * 9 for name in names})
    (source / "was-link").unlink()
    (source / "was-link").symlink_to("a.txt")
    ended = run(
        make_dirty(source),
        r"""printf '\0\1\377\r\n' > binary; chmod +x tool; mv old-name new-name; rm -r gone
        rm to-folder; mkdir to-folder; echo 1 > to-folder/x; rm -r to-file; echo 2 > to-file
        rm -r to-link; ln -s src to-link; ln -s nowhere dangling; rm was-link; echo 3 > was-link
        : > empty; printf 'no newline' > a.txt; echo more >> notes.txt""",
    )
    changes = {change.path: change for change in merged_exactly(source, ended).changes}
    assert (changes["new-name"].status, changes["new-name"].old_path) == ("renamed", "old-name")
    assert changes["binary"].insertions is None
    assert not (source / "gone").exists()
    git(source, "fsck", "--strict")


def test_odd_names_in_files_and_in_the_repositorys_own(monkeypatch):
    source = project(dict.fromkeys(ODD_NAMES, "old\n"), 'a: "repo"\n\x1b')
    monkeypatch.setenv("STOREMEND_HOME", str(Path.home() / "da:ta\n'"))
    write(source, {f"mine/{name}": "mine\n" for name in ODD_NAMES})
    ended = run(source, "true")
    write(ended.path, {f"{folder}{name}": name for name in ODD_NAMES for folder in ("", "n/")})
    assert len(recovery.inspect_recovery(source, ended.id).changes) == 2 * len(ODD_NAMES)
    merged_exactly(source, ended)


def scramble(folder, chance):
    for _ in range(8):
        path = folder.joinpath(*chance.choices(["a", "b", "a.b", "a-"], k=chance.randint(1, 3)))
        for part in reversed([path, *path.parents[: len(path.relative_to(folder).parts) - 1]]):
            if part.is_symlink() or part.is_file():
                part.unlink()
        shutil.rmtree(path, ignore_errors=True)
        kind = chance.choice(["file", "file", "executable", "link", "nothing"])
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "link":
            path.symlink_to(chance.choice(["../b", "elsewhere"]))
        elif kind != "nothing":
            path.write_bytes(chance.randbytes(4))
            path.chmod(0o755 if kind == "executable" else 0o644)


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.soak) for n in range(3, 150))]
)
def test_random_trees_arrive_exactly_and_hash_as_git_would(source, seed):
    chance = random.Random(seed)
    for words in (["commit", "-qm", "more"], ["status"]):
        scramble(source, chance)
        git(source, "add", "-A")
        git(source, *words)
    scramble(source, chance)
    ended = run(source, "true")
    assert held(ended.path) == held(source)
    scramble(ended.path, chance)
    outcome = merged_exactly(source, ended, with_deletions=True)
    git(source, "add", "-A")
    assert git(source, "write-tree") == git(source, "rev-parse", f"{outcome.result_ref}^{{tree}}")


def test_changes_in_very_many_folders(source):
    ended = run(source, "true")
    write(ended.path, {f"many/{n}/file": f"{n}\n" for n in range(205)} | {"src/new": "new\n"})
    assert recovery.inspect_recovery(source, ended.id).recovery.size.files == 206


@pytest.mark.parametrize(
    ("disturb", "reason"),
    [
        (lambda s: write(s, {"src/b.txt": "edited\n"}), r"content changed \(src/b\.txt\)"),
        (lambda s: write(s, {"fresh": "new\n"}), r"content changed \(fresh\)"),
        (lambda s: git(s, "add", "notes.txt"), r"index changed \(notes\.txt\)"),
        (lambda s: git(s, "commit", "-qm", "more"), "HEAD moved"),
    ],
)
def test_a_changed_source_is_refused_unless_three_way(source, disturb, reason):
    ended = run(make_dirty(source), "echo new >> a.txt")
    disturb(source)
    refused(source, ended, reason)
    wanted = held(source) | {"a.txt": (f"{LINES}new\n".encode(), False)}
    recovery.merge_recovery(source, ended.id, three_way=True)
    assert held(source) == wanted


def test_three_way_joins_edits_to_one_file_across_a_rename(source):
    ended = run(source, "echo last >> a.txt")
    (source / "a.txt").unlink()
    write(source, {"moved.txt": f"first\n{LINES}"})
    assert recovery.inspect_recovery(source, ended.id).can_merge_three_way
    recovery.merge_recovery(source, ended.id, three_way=True)
    assert (source / "moved.txt").read_text() == f"first\n{LINES}last\n"


def test_three_way_changes_nothing_if_anything_conflicts(source):
    ended = run(source, "echo run >> a.txt; echo clean > new.txt")
    write(source, {"a.txt": f"{LINES}user\n"})
    refused(source, ended, r"both sides changed a\.txt", three_way=True)


def test_three_way_honours_a_file_marked_as_not_mergeable():
    source = project(FILES | {".gitattributes": "a.txt -merge\n"})
    ended = run(source, "echo last >> a.txt")
    write(source, {"a.txt": f"first\n{LINES}"})
    refused(source, ended, r"both sides changed a\.txt", three_way=True)


@pytest.mark.parametrize(
    ("mine", "script"),
    [
        ("x.log", "echo run > x.log; git add -f x.log"),
        ("x.log", "mkdir x.log; echo run > x.log/a; git add -f x.log"),
        ("src/x.log", "rm -r src; echo run > src"),
    ],
)
def test_an_ignored_file_is_never_displaced(source, mine, script):
    write(source, {mine: "mine\n"})
    refused(source, run(source, script), r"displace.*x\.log", three_way=True)


def test_an_edit_that_git_was_told_to_overlook_is_never_displaced(source):
    git(source, "update-index", "--assume-unchanged", "a.txt")
    write(source, {"a.txt": "my local setting\n"})
    refused(source, run(source, "echo run >> a.txt"), r"displace.*a\.txt")


def test_nothing_is_written_through_a_symlink_of_the_sources(source):
    write(source, {".git/info/exclude": "/out\n"})
    (source / "out").symlink_to(Path.home())
    refused(source, run(source, "mkdir out; echo 1 > out/a; git add -f out"), "displace.*out")


def test_a_file_that_the_run_only_ignores_is_not_deleted(source):
    write(source, {".env": "secret\n"})
    ended = run(source, "printf '.env\\na.txt\\n' >> .gitignore; git rm -q --cached a.txt")
    assert [change.path for change in merged_exactly(source, ended).changes] == [".gitignore"]
    recovery.keep_recovery(source, ended.id, "work")
    assert git(source, "ls-tree", "--name-only", "work") == ".gitignore\nsrc"


def test_a_private_file_stays_private_and_a_new_folder_is_not(source):
    (source / "a.txt").chmod(0o600)
    merged_exactly(source, run(source, "echo 1 >> a.txt; chmod +x a.txt; mkdir n; echo 2 > n/n"))
    assert (source / "a.txt").stat().st_mode & 0o777 == 0o700
    assert (source / "n").stat().st_mode == (source / "src").stat().st_mode


def test_the_current_folder_outlives_its_last_file(source, monkeypatch):
    monkeypatch.chdir(source / "src")
    recovery.merge_recovery(Path(), run(source, "rm src/b.txt").id)
    assert Path.cwd() == source / "src"


def test_line_endings_are_as_git_would_write_them():
    source = project({"mixed.txt": "committed\r\nwith CRLF\r\n", "old.bat": "a\r\n"})
    commit(source, {".gitattributes": "*.txt text=auto\n"})
    write(source, {".git/info/attributes": "*.bat text eol=crlf\n"})
    script = r"printf 'more\r\n' >> mixed.txt; printf 'x\r\n' > new.bat; printf 'b\r\n' >> old.bat"
    outcome = merged_exactly(source, run(source, script))
    assert git(source, "cat-file", "blob", f"{outcome.result_ref}:new.bat") == "x"


def with_filter(clean, smudge):
    source = project()
    for name, value in (("clean", clean), ("smudge", smudge), ("required", "true")):
        git(source, "config", f"filter.own.{name}", value)
    return source


@pytest.mark.parametrize("set_by_the_run", [False, True])
def test_content_passes_through_its_filter(set_by_the_run):
    source = with_filter("tr a-z n-za-m", "tr a-z n-za-m")
    rule = "echo '*.big filter=own' > .gitattributes"
    if not set_by_the_run:
        commit(source, {".gitattributes": "*.big filter=own\n", "src/x.big": "old\n"})
    outcome = merged_exactly(source, run(source, f"{rule}; echo hello > src/x.big"))
    assert git(source, "cat-file", "blob", f"{outcome.result_ref}:src/x.big") == "uryyb"


def test_what_a_lossy_filter_strips_is_still_kept():
    source = with_filter("sed /output/d", "cat")
    commit(source, {".gitattributes": "*.nb filter=own\n", "x.nb": "code\nmy output\n"})
    outcome = recovery.merge_recovery(source, run(source, "printf 'new\nits output\n' > x.nb").id)
    assert b"code\nmy output\n" in contents(outcome.originals_at)
    assert b"new\nits output\n" in contents(outcome.kept_at)


def test_a_filter_that_garbles_fails_the_verification():
    source = with_filter("cat", "tr a-z A-Z")
    commit(source, {".gitattributes": "*.big filter=own\n"})
    ended = run(source, "echo hello > x.big")
    with pytest.raises(Exception, match=r"differs from the result in x\.big"):
        recovery.merge_recovery(source, ended.id)
    assert listed(source)[ended.id].state == "interrupted"


def test_a_merge_that_the_user_undid_can_be_made_again(source):
    ended = run(source, "echo new >> a.txt")
    recovery.merge_recovery(source, ended.id)
    assert recovery.merge_recovery(source, ended.id).changes == ()
    git(source, "checkout", "--", "a.txt")
    recovery.merge_recovery(source, ended.id)
    assert (source / "a.txt").read_text() == f"{LINES}new\n"


def test_a_source_on_another_disk_than_its_repository(source):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == source.stat().st_dev:
        pytest.skip("needs a second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as disk:
        far = linked_worktree(source, Path(disk, "far"))
        ended = run(far, "echo new >> a.txt")
        recovery.merge_recovery(far, ended.id)
        assert git(far, "status", "--porcelain") == " M a.txt"
        recovery.prune_recoveries(far, [ended.id])
        assert set(held(far)) == set(FILES)


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_git_lfs_content_arrives_and_its_branch_holds_pointers(source):
    git(source, "lfs", "install", "--local", "--skip-repo")
    commit(source, {".gitattributes": "*.bin filter=lfs -text\n", "old.bin": b"\0old"})
    ended = run(source, r"printf '\0more' >> old.bin; printf '\0new' > new.bin")
    recovery.merge_recovery(source, ended.id)
    assert (source / "old.bin").read_bytes() == b"\0old\0more"
    assert (source / "new.bin").read_bytes() == b"\0new"
    branch = recovery.keep_recovery(source, ended.id).recovery.branch
    assert "oid sha256:" in git(source, "show", f"{branch}:new.bin")
