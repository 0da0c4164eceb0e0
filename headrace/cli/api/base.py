"""What commands ask of an app, wherever it is."""

from collections.abc import Iterator, Mapping
from typing import Any

from headrace.cli.text import View


class Api:
    def call(
        self,
        route: str,
        *values: str,
        query: Mapping[str, str] | None = None,
        body: Mapping[str, Any] | None = None,
    ) -> View:
        """The answer of a route such as `GET runs/{runId}`, with `values` as its path parameters."""
        raise NotImplementedError

    def wait(self, run_id: str, seconds: float) -> None:
        """Pause between two polls of a run."""
        raise NotImplementedError

    def command(self, *words: str) -> str:
        """What to type next, for this same app."""
        raise NotImplementedError

    def full_id(self, given: str) -> str:
        return given

    def take_over(self, run_id: str) -> None:
        """Make sure that some process is executing the run."""

    def finish_others(self) -> None:
        """Wait for any other run that would stop with this process."""

    def interrupted(self, run_id: str) -> str:
        """What becomes of a run that is no longer followed."""
        return f"The run goes on. `{self.command('cancel', run_id)}` ends it."

    def show(self, run_id: str) -> View:
        return self.call("GET runs/{runId}", run_id)

    def steps_page(self, run_id: str, **query: str) -> View:
        return self.call("GET runs/{runId}/steps", run_id, query=query)

    def steps(self, run_id: str, **query: str) -> Iterator[View]:
        while True:
            page = self.steps_page(run_id, **query)
            yield from page["steps"]
            if not page["nextSteps"]:
                return
            query["start"] = page["nextSteps"]

    def with_all_steps(self, run: View) -> View:
        rest = self.steps(run["runId"], start=run["nextSteps"]) if run["nextSteps"] else ()
        return {**run, "steps": [*run["steps"], *rest], "nextSteps": None}
