"""Where OpenClaw keeps things, and which agents a command is about."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from ..store.errors import StoremendError
from ..store.text import command

INDEX, DATABASE = "sessions.json", "openclaw-agent.sqlite"
DEFAULT_AGENT = "main"


@dataclass(frozen=True)
class Target:
    """One legacy store, and the database that it moves into."""

    state: Path
    agent: str
    index: Path
    database: Path
    custom: bool = False
    """Named by `--store`, in a folder that may hold other programs' files."""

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
    return given(os.environ.get("OPENCLAW_STATE_DIR") or "~/.openclaw")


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
    return [*targets, top] if top.index.exists() or top.archive.exists() else targets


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
    for around in (*store.parents[3:4], state):
        for target in all_targets(around):
            if store in (target.index, target.database):
                return target
    database = store.with_name(DATABASE) if store.name == INDEX else store.with_suffix(".sqlite")
    if database == store or not (store.is_file() or database.is_file()):
        raise StoremendError(
            f"{store} is not an OpenClaw session store", f"Give the path of a {INDEX}."
        )
    return Target(state, DEFAULT_AGENT, store, database, custom=True)
