"""The direction of imports, and the rules that each package keeps to."""

import ast
import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "store": {"store"},
    "sessionsqlite": {"sessionsqlite", "store"},
    "recovery": {"recovery", "store"},
    "cli": {"cli", "sessionsqlite", "recovery", "store"},
}
# A line imports only itself and the lines before it. A name stands for a folder or a module.
ORDER = {
    "store": [
        "errors text progress checks",
        "fileformat",
        "fs",
        "sql",
        "jsonl",
        "conversations",
        "apps",
        "custody",
        "transcripts",
        "backup",
        "salvage",
        "history",
        "merge",
        "repair",
        "doctor",
    ],
    "store/salvage": [
        "survey",
        "placement",
        "output",
        "mended lenders reporting salvage_advice salvage_report salvaging",
    ],
    "sessionsqlite": ["layout report draft", "legacy", "agentdb", "archive", "modes"],
    "recovery": ["layout reports wording", "git", "runs", "merge", "commands"],
}
MOST_MODULES = 18
FOR_THE_TERMINAL = {"click"}
THE_SYSTEM = {"system", "posix", "windows", "processes"}
OF_ONE_SYSTEM = re.compile(
    r"""(fcntl|pwd|grp|resource|termios|msvcrt|winreg|ctypes|psutil|platform)(\..*)?
    | storemend\.store\.fs\.(posix|windows).* | sys\.platform | shlex\.(quote|join)
    | signal\.SIG(KILL|HUP|QUIT|ALRM|PIPE) | (pass_fds|process_group|preexec_fn|creationflags)=
    | os\.(name|uname|open|p(read|write)v?|gete?[ug]id|[fl]?chown|fchmod|kill(pg)?|fork|statvfs
      |f(data)?sync|posix_\w+|sendfile|copy_file_range|O_(NONBLOCK|NOFOLLOW|DIRECTORY|BINARY))""",
    re.X,
)


def imports_of(path):
    """The top-level name of each import; ours are relative, and are given as `storemend.x`."""
    package = ["storemend", *path.relative_to(ROOT).parent.parts]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            base += node.module.split(".") if node.module else []
            yield from ([*base, alias.name] for alias in node.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    found = [(p, name) for p in (ROOT / package).rglob("*.py") for name in imports_of(p)]
    assert {name[1] for _, name in found if name[0] == "storemend"} == MAY_IMPORT[package]
    outside = {"corpora", "tests", *(FOR_THE_TERMINAL if package != "cli" else ())}
    assert not [path for path, name in found if name[0] in outside]


@pytest.mark.parametrize("folder", ORDER)
def test_inside_a_package_a_line_imports_only_earlier_lines(folder):
    rank = {name: n for n, line in enumerate(ORDER[folder]) for name in line.split()}
    prefix = ["storemend", *folder.split("/")]
    paths = set((ROOT / folder).rglob("*.py")) - {ROOT / folder / "__init__.py"}
    line_of = {p: p.relative_to(ROOT / folder).with_suffix("").parts[0] for p in paths}
    assert set(line_of.values()) == set(rank)
    assert not [
        (path.name, ".".join(name))
        for path in paths
        for name in imports_of(path)
        if name[: len(prefix)] == prefix
        and rank[name[len(prefix)]] > rank[line_of[path]]
        and name[1:4] != ["store", "fs", "system"]
    ]


def test_the_system_imports_nothing_else_of_ours_so_that_all_may_import_it():
    paths = [path for path in (ROOT / "store/fs").glob("*.py") if path.stem in THE_SYSTEM]
    ours = {name[-2] for path in paths for name in imports_of(path) if name[0] == "storemend"}
    assert ours and ours <= THE_SYSTEM


def test_both_systems_offer_the_same_names():
    def offered(module):
        body = ast.parse((ROOT / f"store/fs/{module}.py").read_bytes()).body
        names = {node.name for node in body if isinstance(node, ast.FunctionDef)}
        assigned = [n for node in body if not hasattr(node, "body") for n in ast.walk(node)]
        names |= {n.id for n in assigned if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
        return {name for name in names if name[0] != "_"} - {"MACOS", "T"}

    assert offered("posix") == offered("windows") > {"read_at", "NAME", "flush"}


def knowledge_of_the_system(path):
    names = [".".join(name) for name in imports_of(path)]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Attribute):
            names.append(ast.unparse(node))
        elif isinstance(node, ast.keyword) and node.arg:
            names.append(f"{node.arg}=")
    return {name for name in names if OF_ONE_SYSTEM.fullmatch(name)}


def test_only_the_fs_package_knows_which_system_it_runs_on():
    """The others call `store.fs.system`, and look up their own facts by `system.NAME`."""
    assert {"fcntl", "os.pread", "sys.platform"} <= knowledge_of_the_system(
        ROOT / "store/fs/posix.py"
    )
    paths = [path for package in MAY_IMPORT for path in (ROOT / package).rglob("*.py")]
    assert not {
        str(path.relative_to(ROOT)): names
        for path in paths
        if path.parent != ROOT / "store/fs" and (names := knowledge_of_the_system(path))
    }


def test_no_folder_is_crowded():
    folders = [m.parent for package in MAY_IMPORT for m in (ROOT / package).rglob("__init__.py")]
    assert not [f for f in folders if len(list(f.glob("[!_]*.py"))) > MOST_MODULES]


@pytest.mark.parametrize("package", ["store", "sessionsqlite", "recovery"])
def test_only_the_cli_prints_prompts_or_exits(package):
    calls = {
        (path.name, ast.unparse(node.func))
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call)
    }
    assert not {call for call in calls if call[1] in ("print", "input", "sys.exit")}


@pytest.mark.parametrize("package", ["store", "sessionsqlite", "recovery"])
def test_every_public_name_exists_and_is_documented(package):
    module = import_module(f"storemend.{package}")
    manual = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    assert [n for n in module.__all__ if not hasattr(module, n) or f"`{n}" not in manual] == []


def test_every_folder_of_code_is_in_the_wheel():
    listed = (ROOT / "pyproject.toml").read_text()
    for marker in (m for package in MAY_IMPORT for m in (ROOT / package).rglob("__init__.py")):
        assert f'"storemend.{".".join(marker.parent.relative_to(ROOT).parts)}"' in listed
