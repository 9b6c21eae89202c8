"""report.json: the results so far, which are also the state that the next call resumes from."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from .program import UsageError
from .tasks import Outcome, Task

Results = dict[str, Outcome]


@dataclass(frozen=True)
class Subject:
    """What was qualified."""

    program: str  # The start of its SHA-256.
    device: str
    architecture: str
    rehearsal: bool


def replace_file(path: Path, text: str) -> None:
    """A kill at any moment leaves the old text or the new."""
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def to_json(subject: Subject, results: Results) -> dict[str, Any]:
    return {"subject": asdict(subject), "results": {name: vars(outcome) for name, outcome in results.items()}}


class Record:
    def __init__(self, folder: Path, subject: Subject, plan: list[Task]) -> None:
        self.path = folder / "report.json"
        self.subject = subject
        self.plan = plan
        self.dropped: dict[str, str] = {}
        self.others = self._load() if self.path.exists() else {}  # The latest first.
        self.results = self.others.pop(subject, {})
        for other, results in self.others.items():
            if replace(other, device=subject.device) == subject:
                shared = [task.name for task in plan if task.holds_for_architecture and task.name in results]
                self.results = {name: results[name] for name in shared} | self.results

    def pending(self, tasks: list[Task]) -> list[Task]:
        return [task for task in tasks if task.name not in self.results]

    def having(self, status: str) -> Results:
        return {name: outcome for name, outcome in self.results.items() if outcome.status == status}

    def forget_all_but_passes(self, tasks: list[Task]) -> None:
        """What passed while a family was dropped is forgotten too."""
        sound = {name for name, outcome in self.having("passed").items() if not outcome.without}
        for name in {task.name for task in tasks} - sound:
            self.results.pop(name, None)

    def save(self) -> None:
        content = {
            "failed": list(self.having("failed")),
            "dropped": self.dropped,
            "pending": [task.name for task in self.pending(self.plan)],
            **to_json(self.subject, self.results),
            "others": [to_json(*other) for other in self.others.items()],
        }
        replace_file(self.path, json.dumps(content) + "\n")

    def _load(self) -> dict[Subject, Results]:
        try:
            content = json.loads(self.path.read_text(encoding="utf-8"))
            return {
                Subject(**each["subject"]): {name: Outcome(**fields) for name, fields in each["results"].items()}
                for each in (content, *content.get("others", []))
            }
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{self.path} is not a report that can be resumed: {error!r}") from error
