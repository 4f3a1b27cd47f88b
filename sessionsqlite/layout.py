"""Where OpenClaw keeps things, and which agents a command is about."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..store.apps.known import APPS
from ..store.apps.known.openclaw.settings import settings_of
from ..store.apps.places import folders_of
from ..store.conversations.blocks import at
from ..store.errors import StoremendError
from ..store.text import command

INDEX, DATABASE = "sessions.json", "openclaw-agent.sqlite"
DEFAULT_AGENT = "main"
_ANY_AGENT = "{agentId}"


@dataclass(frozen=True)
class Target:
    """One legacy store, and the database that it moves into."""

    state: Path
    agent: str
    index: Path
    database: Path
    custom: bool = False
    """Named by `--store` or the config, in a folder that may hold other programs' files."""

    @property
    def sessions(self) -> Path:
        return self.index.parent

    @property
    def archive(self) -> Path:
        return self.sessions.parent / "session-sqlite-import-archive"

    def command(self, mode: str, *more: str | Path) -> str:
        """A command line that selects this target."""
        selector = ("--store", self.index) if self.custom else ("--agent", self.agent)
        return state_command(self.state, mode, *selector, *more)

    def require_contained(self) -> None:
        """Before any change: a link must not lead it out of the state folder."""
        for path in (self.sessions, self.archive, self.database.parent, self.database):
            require_inside(path, path.parent if self.custom else self.state)


def require_inside(path: Path, folder: Path) -> None:
    if not real(path).is_relative_to(folder):
        raise StoremendError(
            f"{path} is a link that leads out of {folder}",
            "Put the real file or folder in the link's place, then run the same command again.",
        )


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def given(path: str | os.PathLike[str]) -> Path:
    """A path from the user, who may have quoted its `~`."""
    return real(Path(os.path.expanduser(path)))


def state_command(state: Path, mode: str, *more: str | Path) -> str:
    return command("storemend", "session-sqlite", mode, "--state-dir", state, *more)


def runs_folder(state: Path) -> Path:
    return state / "session-sqlite-migration-runs"


def shared_database(state: Path) -> Path:
    return state / "state" / "openclaw.sqlite"


def default_state() -> Path:
    return real(folders_of(APPS["openclaw"])[0])


def agent_target(state: Path, folder_name: str) -> Target:
    folder = state / "agents" / folder_name
    return Target(
        state, folder_name.lower(), folder / "sessions" / INDEX, folder / "agent" / DATABASE
    )


def all_targets(state: Path) -> list[Target]:
    agents = state / "agents"
    names = sorted(os.listdir(agents)) if agents.is_dir() else []
    targets = [agent_target(state, name) for name in names if (agents / name).is_dir()]
    # Releases from before there were several agents kept one store at the top.
    top = Target(
        state,
        DEFAULT_AGENT,
        state / "sessions" / INDEX,
        agent_target(state, DEFAULT_AGENT).database,
    )
    targets += [top] if top.index.exists() or top.archive.exists() else []
    usual = {real(target.index) for target in targets}
    return targets + [target for target in _configured(state) if target.index not in usual]


def _configured(state: Path) -> Iterator[Target]:
    """The stores that the config's `session.store` names, where `{agentId}` is any agent."""
    if "OPENCLAW_CONFIG_PATH" in os.environ and state != default_state():
        return
    named = at(settings_of(state), "session", "store")
    if not isinstance(named, str) or "\0" in named or not named.endswith(".json"):
        return
    if (home := os.environ.get("OPENCLAW_HOME")) and named.startswith("~/"):
        named = home + named[1:]
    template = str(state / os.path.expanduser(named))
    for agent in _agents_in(template):
        index = real(Path(template.replace(_ANY_AGENT, agent)))
        target = Target(state, agent.lower(), index, _database_of(index), custom=True)
        if index.is_file() or target.database.is_file():
            yield target


def _agents_in(template: str) -> list[str]:
    start, marked, rest = template.partition(_ANY_AGENT)
    if not marked:
        return [DEFAULT_AGENT]
    # In a file's name, the ending changes when the store is migrated.
    end = re.split(r"[/\\]|\.json$", rest)[0]
    name = re.compile(rf"{re.escape(start)}([\w-]+){re.escape(end)}(\.json|\.sqlite)?")
    found = map(name.fullmatch, glob.glob(f"{glob.escape(start)}*"))
    return sorted({match[1] for match in found if match})


def _database_of(index: Path) -> Path:
    if index.parts[-4:-3] == ("agents",) and index.parts[-2:] == ("sessions", INDEX):
        return index.parent.parent / "agent" / DATABASE
    return index.with_name(DATABASE) if index.name == INDEX else index.with_suffix(".sqlite")


def select(
    state_dir: Path | None, agent: str | None, all_agents: bool, store: Path | None
) -> list[Target]:
    """Never empty. With no selector: `main`, or every agent where there is no `main`."""
    if (agent is not None) + all_agents + (store is not None) > 1:
        raise StoremendError(
            "an agent, all agents and a store exclude each other", "Give only one of them."
        )
    state = given(state_dir) if state_dir else default_state()
    if store is not None:
        return [_store_target(Path(os.path.expanduser(store)), state)]
    targets = all_targets(state)
    if not targets:
        raise StoremendError(
            f"{state} holds no OpenClaw agent" if state.is_dir() else f"{state} is not a folder",
            "Name OpenClaw's state folder, the one that holds agents/, with --state-dir.",
        )
    wanted = DEFAULT_AGENT if agent is None else agent.strip().lower()
    chosen = [target for target in targets if target.agent == wanted]
    if agent is not None and not chosen:
        known = ", ".join(dict.fromkeys(target.agent for target in targets))
        raise StoremendError(f"{state} has no agent named {agent!r}", f"Choose one of: {known}.")
    return targets if all_agents else chosen or targets


def _store_target(store: Path, state: Path) -> Target:
    store = real(store / INDEX if store.is_dir() else store)
    # A store in the usual place belongs to the state folder around it, and so does its lock.
    for around in (state, *store.parents[3:4]):
        for target in all_targets(around):
            if store in (target.index, target.database):
                return target
    database = _database_of(store)
    if database == store or not (store.is_file() or database.is_file()):
        raise StoremendError(
            f"{store} is not an OpenClaw session store", f"Give the path of a {INDEX}."
        )
    return Target(state, DEFAULT_AGENT, store, database, custom=True)
