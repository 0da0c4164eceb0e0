"""What all parts of one loop share within one orchestration, above all whether it may be sharded."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from headrace.core.ids import digest
from headrace.engine.loops import bodies, fingerprints, sizes
from headrace.engine.loops.bodies import Body, Packer, SelfContained, Unpacked
from headrace.engine.loops.hazards import Doubts, StaysInPlace
from headrace.engine.loops.trial import Trial
from headrace.engine.runtime.instance import MOST_ACTIONS, Fatal, Instance
from headrace.engine.runtime.messages import Loop
from headrace.engine.runtime.recall import Plan
from headrace.engine.runtime.scheduler import Beside, Future

AS_BEFORE = "it had to when it started"
_MOST_REFUSALS = 3
_WAY_OUT = (
    "Return values from the loop's function and combine them after the loop, and make what cannot be "
    "stored inside the function."
)

_log = logging.getLogger("headrace.pipeline")


class Job:
    def __init__(
        self,
        instance: Instance,
        loop: Loop,
        function: Body,
        items: Sequence[Any],
        plan: Plan | None,
        *,
        unpacked: Unpacked | None = None,
    ) -> None:
        self.instance, self.loop, self.function, self.plan = instance, loop, function, plan
        self.unpacked = unpacked
        """Set where the job is a shard's own share of the loop."""
        self.beside = Beside(function) if loop.parallel > 1 else None
        self.stays = False
        """Whether all remaining items run in this orchestration."""
        self.has_changed = False
        """Whether a shard has changed something outside the function, as the next ones may."""
        self.hands_back = False
        """In a shard: whether its parent has to go through its items again."""
        self.changed_inside: str | None = None
        """In a shard: what one of its own shards has changed."""
        self.has_loose_ends = False
        """In a shard: whether one of its own shards has left items half done."""
        self.on_stay: Callable[[str | None], None] = lambda _: None
        self.open_shards: dict[str, Future[Any]] = {}
        self.cut_short: list[Callable[[], Awaitable[None]]] = []
        """Each takes in what a shard did before it was cancelled."""
        self.trial: Trial | None = None
        self._has_shards = False
        self._items = items
        self._others = () if loop.continues else instance.scheduler.current.beside
        self._packer: Packer | None = None
        self._variables = ""
        self._reason: str | None = None
        self._stayed_at: tuple[int, int] | None = None
        self._refusals = 0

    def packer(self, *, afresh: bool) -> Packer | None:
        """None if the loop has to stay. `afresh` is for when items have run here since the last call."""
        if self.unpacked is not None:
            self.stays = self.stays or (afresh and self.unpacked.changed() is not None)
            return None if self.stays else self.unpacked.packer
        if self.trial and not (self.trial.is_over or self._has_shards):
            return None
        if afresh or self._packer is None:
            values, is_parallel = self.instance.values, self.loop.parallel > 1
            try:
                self._packer = bodies.packer_for(
                    values, self.function, self._items, self._others, is_parallel=is_parallel
                )
            except StaysInPlace as reason:
                self.stay(str(reason))
            else:
                self._settle(self._packer.doubts)
        return None if self.stays else self._packer

    def _settle(self, doubts: Doubts) -> None:
        """Stay, begin a trial, act on what the trial has shown, or let the loop be sharded."""
        loop, trial = self.loop, self.trial
        is_long = len(self._items) > sizes.LONGEST_UNSHARDED and not loop.stops
        if doubts.hazard and (not is_long or ((trial or self._has_shards) and self._fits_whole())):
            self.stay(doubts.hazard)
        elif self._has_shards:
            return
        elif trial is None and self._needs_trial(doubts):
            self.trial = Trial(
                self.function, doubts, parallel=loop.parallel, actions=self.instance.action_count
            )
            self._packer = None
        elif trial and not loop.stops and (changed := trial.changed_variable()):
            self._stay_or_refuse(doubts.hazard or f"it changes {changed}")

    def _needs_trial(self, doubts: Doubts) -> bool:
        # In a shard, the loop around this one has had the trial, and is being watched.
        about_module = doubts.about_module and self.instance.log is None
        # Shards that take turns narrow a wider window, which shows if the items share what they change.
        about_variables = doubts.about_variables and self.loop.parallel > self.loop.leaf
        return bool(doubts.hazard) or about_module or about_variables

    def check_module_state(self) -> None:
        """Call only once the running items have ended.

        A replay may find the module in another state, and must still wait for the same items.
        """
        if self.trial and (changed := self.trial.changed_module_value()):
            self._stay_or_refuse(f"it changes {changed}")

    def _fits_whole(self) -> bool:
        each = self.trial.actions_each(self.instance.action_count) if self.trial else 1
        return self._fits(len(self._items), each)

    def _stay_or_refuse(self, reason: str) -> None:
        if not (self.loop.stops or self.instance.spec.format == 1 or self._fits_whole()):
            raise self._too_long(reason)
        self.stay(reason)

    def note_shard(self) -> None:
        """A shard starts, which ends any trial."""
        self._has_shards = True
        if self._reason == AS_BEFORE:  # The items before it were only on trial, under code since edited.
            self.stays, self._reason = False, None
            self.on_stay(None)
        if self.trial:
            self.trial.actions_each(self.instance.action_count)

    def watched(self) -> dict[str, str]:
        """Hashes of what nothing may change while a shard runs alone, since that could not be made good."""
        if self.unpacked is not None or isinstance(self.function, SelfContained):
            return {}
        variables = fingerprints.of_variables(self.function) if self._others else {}
        return variables | fingerprints.of_module_state(self.function)

    def check_unchanged(self, watched: dict[str, str]) -> None:
        if watched and (changed := fingerprints.first_difference(watched, self.watched())):
            raise self._changed_too_late(changed)

    def _changed_too_late(self, changed: str) -> Fatal:
        return Fatal(
            "ReplayBroken",
            f"The long loop at {self.loop.place} shares {changed} with other code, and that changed after "
            "the loop had been split into shards, so its result cannot be trusted. Leave it unchanged while "
            "the loop runs: return values from the loop's function and combine them afterwards. Then rerun.",
            self.loop.name,
        )

    @property
    def code(self) -> str:
        return bodies.code_of(self.function, self.instance.spec.pipeline)

    def inputs(self, items: Sequence[Any]) -> str:
        """A hash of those items and of the function's variables, where an edit could alter them."""
        if self.unpacked is not None or isinstance(self.function, SelfContained):
            return ""
        self._variables = self._variables or fingerprints.of_value(self.function)
        return digest(self._variables, fingerprints.of_value(items))

    def forget_state(self) -> None:
        """Call when items run here, since they may change the variables."""
        self._packer, self._variables = None, ""

    def stay(self, reason: str) -> None:
        if self.stays:
            return
        self.stays, self._reason = True, reason
        if len(self._items) > sizes.LONGEST_UNSHARDED:
            self.on_stay(reason)
            if not self.instance.context.is_replaying:
                _log.warning(
                    "run=%s The long loop at %s runs in one history, because %s. On Azure its cost grows "
                    "with the square of its length. %s",
                    *(self.instance.run_id, self.loop.place, self.instance.values.redact(reason), _WAY_OUT),
                    extra={"run_id": self.instance.run_id},
                )

    def note_change(self, changed: str, *, first: int, count: int, steps: int) -> None:
        """A shard has changed something outside the function while it took `steps` steps for those items.

        The loop stays if it fits. If not, and it is too late to refuse it, it goes on shard by shard,
        each gone through again here. So does an `until`, whose length nobody knows.
        """
        if self._others and self.trial and self.trial.hazard:  # The code beside it has not seen the change.
            raise self._changed_too_late(changed)
        self.has_changed, self._packer = True, None
        reason = f"it changes {changed}"
        if self.loop.stops:
            return
        if self._fits(len(self._items) - first - count, steps / max(count, 1)):
            self.stay(reason)
        elif first == 0 and self.instance.spec.format > 1:
            raise self._too_long(reason)

    def note_refusal(self) -> None:
        """A shard could not restore the function. A worker with older code is one cause, and passes."""
        self._refusals += 1
        if self._refusals == _MOST_REFUSALS:
            self.stay(
                "its function, or a module-level value that it uses, is not the same in another process"
            )

    def check_length(self, started: int) -> None:
        """Refuse a loop that stays as soon as its first items show that it cannot fit."""
        if self._reason is None or self.loop.stops or self.instance.spec.format == 1:
            return
        began, actions = self._stayed_at = self._stayed_at or (started, self.instance.action_count)
        if started - began == sizes.LONGEST_UNSHARDED and began <= sizes.LONGEST_UNSHARDED:
            each = (self.instance.action_count - actions) / (started - began)
            if not self._fits(len(self._items) - started, each):
                raise self._too_long(self._reason)

    def _fits(self, remaining: int, actions_each: float) -> bool:
        return self.instance.action_count + remaining * actions_each <= MOST_ACTIONS

    def _too_long(self, reason: str) -> Fatal:
        return Fatal(
            "TooManySteps",
            f"The loop at {self.loop.place} has to run in one history, because "
            f"{self.instance.values.redact(reason)}, and its {len(self._items):,} items would take over "
            f"{MOST_ACTIONS:,} steps. {_WAY_OUT} Then rerun.",
            self.loop.name,
        )

    async def take_in_cancelled_shards(self) -> None:
        """After a timeout the pipeline goes on, and has to see what the items had done until then."""
        for ended in list(self.open_shards.values()):
            await ended.settled()
        for take_in in self.cut_short:
            await take_in()
