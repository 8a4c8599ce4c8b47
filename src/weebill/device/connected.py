"""A recognizer that sends codes to an edge server, and answers alone when it must."""

import weakref
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weebill.device.governor import Governor, Settings, State
from weebill.device.limits import Limits
from weebill.device.link import Link
from weebill.device.recognizer import Recognizer, Request
from weebill.device.remote import CONNECT_SECONDS, RefusedError, Server
from weebill.device.updater import Updater
from weebill.errors import BudgetError, DataError, ModelFileError, UnavailableError, WeebillError
from weebill.model import wire
from weebill.model.arrays import Bytes, Floats
from weebill.model.codes import Code
from weebill.model.file import AnyPath, Model
from weebill.model.matching import Answer, answer
from weebill.progress import SILENT, Progress
from weebill.units import Amount, parse_seconds

_WAITING_SHARE = 0.9  # of the deadline; the rest is for waking up and answering here


class ConnectedRecognizer(Recognizer):
    """Takes `Recognizer`'s options too. docs/device.md explains each."""

    _is_local = False

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        ca_file: AnyPath | None = None,
        deadline: Amount = 0.5,
        local_when_sure: bool = False,
        refresh_every: Amount = 10,
        progress: Progress = SILENT,
        **options: Any,
    ) -> None:
        self.local_when_sure = local_when_sure
        self._patience = _WAITING_SHARE * parse_seconds(deadline)
        server = Server(url, token, ca_file)
        self._updater = updater = Updater(server, parse_seconds(refresh_every), progress)
        try:
            self._load(partial(super().__init__, progress=progress, **options), options.get("tier"))
            is_up = self._catch_up(progress)
        finally:
            server.close()
        updater.start(self._governor)
        self._link = Link(server, updater.connected, updater.heard, progress)
        self._disconnect = weakref.finalize(self, _disconnect, updater, self._link)
        if is_up:
            self._link.tried.wait(2 * CONNECT_SECONDS)

    @property
    def online(self) -> bool:
        """Whether a query would be sent now."""
        return self._link.usable

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _load(self, start: Callable[[Model], None], tier: int | None) -> None:
        """From the cache if that can serve, and else from the server."""
        refusal = None
        if cached := self._updater.downloads.remembered():
            try:
                return start(cached)
            except ModelFileError:
                pass  # weights are missing or damaged
            except (BudgetError, DataError) as error:
                refusal = error
        try:
            model = self._updater.first(tier or 0)
        except UnavailableError as error:
            raise refusal or error from None
        return start(model)

    def _catch_up(self, progress: Progress) -> bool:
        try:
            self._updater.update(self._governor)
        except (WeebillError, OSError) as error:
            # A wrong token would otherwise pass for an outage, for good.
            if isinstance(error, RefusedError) and error.status in (401, 403):
                self._governor.close()
                raise
            progress.warn(f"starting from the cached model: {error}")
            return False
        return True

    def _request(self, classes: Iterable[str] | None, top: int) -> Request:
        """A fallback gives no more candidates than the server would."""
        return super()._request(classes, min(top, wire.LARGEST_TOP))

    def _governed(self, model: Model, limits: Limits, settings: Settings) -> Governor:
        return Governor(model, limits, settings._replace(at_hand=self._updater.at_hand))

    def _answers(self, state: State, batches: list[Bytes], request: Request) -> list[Answer]:
        given: dict[int, Answer] = {}
        if (
            self.local_when_sure
            and _knows_all(state, request)
            and not self._updater.is_behind(state.model)
        ):
            outcomes = [o for batch in batches for o in self._outcomes(state, batch, request)]
            given = {row: local for row, (local, _) in enumerate(outcomes) if local.sure}
            embeddings = [embedding for _, embedding in outcomes]
        else:
            embeddings = [row for batch in batches for row in self._embeddings(state, batch)]
        if unsure := [row for row in range(len(embeddings)) if row not in given]:
            codes = self._codes(state, np.array([embeddings[row] for row in unsure]))
            for row, remote in zip(unsure, self._ask(codes, request), strict=True):
                given[row] = remote or _fallback(state, embeddings[row], request)
        return [given[row] for row in range(len(embeddings))]

    def _match(self, state: State, code: Code, request: Request) -> Answer:
        if code.tag == state.model.manifest.tag:
            state.model.manifest.check_code(code)
        if remote := self._ask([code], request)[0]:
            return remote
        local = super()._match(state, code, request)
        return replace(local, fallback=True)

    def _ask(self, codes: list[Code], request: Request) -> list[Answer | None]:
        """None for each code that the server can't answer in time, or of a model it has dropped."""
        until = request.started + self._patience
        replies = self._link.ask(codes, request.classes, request.top, until)
        for reply in replies:
            if reply.status == wire.Status.REFUSED:
                raise DataError(reply.cause)
        return [reply.answer for reply in replies] + [None] * (len(codes) - len(replies))


def _knows_all(state: State, request: Request) -> bool:
    """A shortlist may name classes that the server has and this device has yet to hear of."""
    return request.classes is None or request.classes.issubset(state.rules.classes.names)


def _fallback(state: State, embedding: Floats, request: Request) -> Answer:
    rules, tier = state.rules, state.tier.number
    excluded, top = rules.shortlist(request.classes, request.top)
    local = answer(rules.judge_tier(tier, embedding, excluded), rules.classes.names, tier, top)
    return replace(local, fallback=True)


def _disconnect(updater: Updater, link: Link) -> None:
    updater.stop()
    link.close()


def connect(url: str, **options: Any) -> ConnectedRecognizer:
    """Use the model that `weebill serve` has at `url`. The options are `ConnectedRecognizer`'s."""
    return ConnectedRecognizer(url, **options)
