"""report.json: the results so far, which are also the state that the next call resumes from."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from .program import UsageError
from .tasks import Outcome, Task


@dataclass(frozen=True)
class Subject:
    """What was qualified. Results for different subjects never share a report."""

    program: str  # The start of its SHA-256.
    device: str
    architecture: str
    rehearsal: bool


def replace_file(path: Path, text: str) -> None:
    """A kill at any moment leaves the old text or the new."""
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


class Record:
    def __init__(self, folder: Path, subject: Subject, plan: list[Task]) -> None:
        self.path = folder / "report.json"
        self.subject = subject
        self.plan = plan
        self.results = self._load() if self.path.exists() else {}

    def pending(self, tasks: list[Task]) -> list[Task]:
        return [task for task in tasks if task.name not in self.results]

    def having(self, status: str) -> dict[str, Outcome]:
        return {name: outcome for name, outcome in self.results.items() if outcome.status == status}

    def forget_all_but_passes(self, tasks: list[Task]) -> None:
        for name in {task.name for task in tasks} - self.having("passed").keys():
            self.results.pop(name, None)

    def save(self) -> None:
        content = {
            "subject": asdict(self.subject),
            "failed": list(self.having("failed")),
            "pending": [task.name for task in self.pending(self.plan)],
            "results": {name: asdict(outcome) for name, outcome in self.results.items()},
        }
        replace_file(self.path, json.dumps(content, indent=1) + "\n")

    def _load(self) -> dict[str, Outcome]:
        try:
            content = json.loads(self.path.read_text(encoding="utf-8"))
            earlier = Subject(**content["subject"])
            results = {name: Outcome(**fields) for name, fields in content["results"].items()}
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{self.path} is not a report that can be resumed: {error!r}") from error
        if earlier != self.subject:
            raise UsageError(f"{self.path} is about {earlier}, not {self.subject}; give another --out")
        return results
