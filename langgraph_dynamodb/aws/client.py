"""The one retry loop. Every request comes to it from `Table.request` or `Bucket.request`.

An attempt waits for its partition's pace (`pacing.py`), then for a connection, and is then sent
unless the service is known to be down (`outage.py`). The wait for a connection counts against the
request's time budget. The wait for the pace does not, since that queue is of our own making.
"""

from __future__ import annotations

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from weakref import WeakValueDictionary

from ..errors import InvalidInputError
from ..format.keys import Key
from ..runtime.telemetry import Usage
from ..settings import Settings
from . import failures, sdk
from .outage import Outage
from .pacing import Pace
from .transport import Json, Service, Transport

BUDGET_SECONDS = 20.0
_HURRIED_SHARE = 0.15
_FIRST_PAUSE, _LONGEST_PAUSE = 0.025, 2.0
_MOST_SIGNATURES = 3  # the SDK refreshes credentials as it signs, if they can be refreshed
_random = secrets.SystemRandom()  # not `random`, which users' tests may seed


class Backoff:
    """Pauses that grow, with jitter, until a time budget is spent."""

    def __init__(self, share: float = 1) -> None:
        self._budget = share * BUDGET_SECONDS
        self._deadline = time.monotonic() + self._budget
        self._ceiling = _FIRST_PAUSE

    @property
    def is_spent(self) -> bool:
        return time.monotonic() > self._deadline

    def extend(self, seconds: float) -> None:
        self._deadline += seconds

    def forgive_first(self, attempt_seconds: float) -> None:
        """The first attempt costs half the budget at most, so even a slow upload gets a second."""
        if self._ceiling == _FIRST_PAUSE:
            self.extend(max(attempt_seconds - self._budget / 2, 0))

    async def pause(self) -> bool:
        """Waits and returns true, or returns false if there is no time for another try."""
        seconds = _random.uniform(self._ceiling / 4, self._ceiling)
        if time.monotonic() + seconds > self._deadline:
            return False
        self._ceiling = min(2 * self._ceiling, _LONGEST_PAUSE)
        await asyncio.sleep(seconds)
        return True


class Traffic:
    """What all the requests of one saver share in a process."""

    def __init__(self, settings: Settings) -> None:
        most = sdk.most_connections(settings)
        self.connections: dict[Service, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(most)
        )
        self.outages: dict[Service, Outage] = defaultdict(lambda: Outage(BUDGET_SECONDS))
        self.pace = Pace()
        self._turns: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, checked: Iterable[Key], written: Iterable[Key]) -> AsyncIterator[None]:
        """Makes transactions that check one row go one at a time, with those that write it.

        They would conflict although none of them changes it, and a wide fan-out sends hundreds.
        """
        keys = sorted({*checked, *filter(self._turns.__contains__, written)})
        async with AsyncExitStack() as held:
            for lock in [self._turns.setdefault(key, asyncio.Lock()) for key in keys]:
                await held.enter_async_context(lock)
            yield


@dataclass(frozen=True)
class Client:
    transport: Transport
    traffic: Traffic
    settings: Settings
    usage: Usage
    is_hurried: bool = False  # has a short budget, for cleanup after a call has spent its own
    is_urgent: bool = False  # waits in no queue, so only for requests that are few

    def backoff(self) -> Backoff:
        return Backoff(_HURRIED_SHARE if self.is_hurried else 1)

    async def request(
        self,
        service: Service,
        operation: str,
        parameters: Json,
        settle: bool,
        backoff: Backoff | None,
    ) -> Json:
        """Sends a request, and retries it until it succeeds or the time budget is spent.

        With `settle`, a cancelled call first waits for the attempt that is under way. The caller
        can then undo the write, knowing that it will not take effect afterwards. A caller that
        repeats requests itself passes its `backoff`, so that one budget covers both loops.
        """
        backoff, outage = backoff or self.backoff(), self.traffic.outages[service]
        connection = nullcontext() if self.is_urgent else self.traffic.connections[service]
        pace, in_doubt, signatures = self.traffic.pace, False, 0
        while True:
            if is_paced := not self.is_urgent and pace.slows(operation, parameters):
                backoff.extend(await pace.wait(operation, parameters, lambda: outage.is_down))
            async with connection:
                if not (is_paced or self.is_urgent) and pace.slows(operation, parameters):
                    continue  # its partition was first throttled while it queued
                error = outage.reason_not_to_send(
                    is_overdue=backoff.is_spent, is_cleanup=self.is_hurried
                )
                if error:
                    break
                began = time.monotonic()
                try:
                    with self.usage.in_span():
                        return await self._attempt(service, operation, parameters, settle)
                except failures.SDK_ERRORS as failure:
                    error = failure
            in_doubt = in_doubt or failures.went_unanswered(error)
            signatures += (is_stale := failures.has_stale_signature(error))
            may_pass = signatures < _MOST_SIGNATURES if is_stale else failures.is_transient(error)
            backoff.forgive_first(time.monotonic() - began)
            is_hopeless = failures.is_unavailable(error) and outage.is_down
            if not may_pass or is_hopeless or not await backoff.pause():
                break
            self.usage.retries += 1
        raise failures.final(
            error, service, operation, parameters, self.settings, in_doubt=in_doubt
        ) from error

    async def _attempt(
        self, service: Service, operation: str, parameters: Json, settle: bool
    ) -> Json:
        """Sends the request once, and shares what came of it with the other requests."""
        outage, pace, began = self.traffic.outages[service], self.traffic.pace, time.monotonic()
        self.usage.requests += 1
        sending = self.transport.send(service, operation, parameters)
        try:
            reply = await (
                _finish_if_cancelled(asyncio.ensure_future(sending)) if settle else sending
            )
        except failures.SDK_ERRORS as error:
            self.usage.conflicts += failures.is_conflict(error)
            if failures.is_throttle(error):
                self.usage.throttles += 1
                pace.note_throttle(operation, parameters)
            if failures.is_unavailable(error):
                outage.note_failure(error, began, is_cleanup=self.is_hurried)
            else:
                outage.note_answer()
            raise
        except ValueError as error:  # how the SDK refuses a setting such as AWS_ENDPOINT_URL
            raise InvalidInputError(f"The AWS SDK refused its settings. {error}") from error
        if not self.is_hurried:  # that a failed write can be read back says nothing about writes
            outage.note_answer()
        pace.note_reply(operation, parameters, reply)
        return reply


async def _finish_if_cancelled(attempt: asyncio.Future[Json]) -> Json:
    try:
        return await asyncio.shield(attempt)
    except asyncio.CancelledError:
        await asyncio.gather(attempt, return_exceptions=True)
        raise
