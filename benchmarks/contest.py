"""Runs a workload on each saver. A file can keep the figures, since AWS's saver is slow to run."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .rig import SAVERS, Rig, Server


@dataclass(frozen=True)
class Contest:
    server: Server
    savers: Sequence[str]  # those to measure now
    file: Path | None = None  # receives their figures, and supplies those of the others

    def run(
        self, name: str, workload: Callable[[Rig], Any], among: Sequence[str] = SAVERS
    ) -> dict[str, Any]:
        """By saver, what the workload returns."""
        found = self._saved().get(name, {})
        for kind in filter(self.savers.__contains__, among):
            found[kind] = workload(Rig(self.server, kind))
            if self.file:
                saved = self._saved()
                saved.setdefault(name, {})[kind] = found[kind]
                self.file.write_text(json.dumps(saved))
        return {kind: found[kind] for kind in among if kind in found}

    def _saved(self) -> dict[str, dict[str, Any]]:
        return json.loads(self.file.read_text()) if self.file and self.file.exists() else {}
