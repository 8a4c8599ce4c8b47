"""The models that a worker serves: the newest, and for a grace period the one before."""

import multiprocessing
import os
import signal
import threading
import time
from contextlib import nullcontext

from weebill.edge.edition import POLL_SECONDS, Edition, read_model
from weebill.edge.galleries import FileState, Galleries, file_state
from weebill.edge.settings import Settings
from weebill.errors import ModelFileError, WeebillError
from weebill.model.editing import sole_writer
from weebill.model.gallery import gallery_beside
from weebill.progress import Progress

_RETRY_SECONDS = 5
_SETTLING_SECONDS = 3
_STEP_SECONDS = 0.002


class Service:
    def __init__(self, settings: Settings, progress: Progress) -> None:
        self.settings, self.progress = settings, progress
        self.gallery_path = gallery_beside(settings.model)
        self._galleries = Galleries(self.gallery_path)
        self.gallery = self._galleries.opened
        self.problem: str | None = None
        self._seen = self._file_state()
        self.current = self._started(Edition(read_model(settings.model), self._galleries, progress))
        self.editions = {self.current.manifest.tag: self.current}  # replaced whole, never changed
        self._grace_ends = 0.0
        threading.Thread(target=self._watch, name="weebill-watcher", daemon=True).start()

    @property
    def grace_left(self) -> float:
        return max(0.0, self._grace_ends - time.monotonic())

    @property
    def may_lag(self) -> bool:
        """Another worker could be serving a new model already."""
        return self.settings.workers > 1 and self._file_state() != self._seen

    def await_model(self) -> None:
        deadline = time.monotonic() + _SETTLING_SECONDS
        while self.may_lag and time.monotonic() < deadline:
            time.sleep(10 * _STEP_SECONDS)

    def await_revision(self, revision: int) -> None:
        """So that a client's next query meets what it has just changed, or been told of."""
        deadline = time.monotonic() + _SETTLING_SECONDS
        while not self.current.reaches(revision) and time.monotonic() < deadline:
            time.sleep(_STEP_SECONDS)

    def _watch(self) -> None:
        parent, last = multiprocessing.parent_process(), self._seen
        while True:
            time.sleep(POLL_SECONDS)
            if parent and not parent.is_alive():
                os.kill(os.getpid(), signal.SIGTERM)  # or an orphaned worker would keep the port
            if len(self.editions) > 1 and not self.grace_left:
                self._serve(self.current)
            # A file that is still being written is left alone until it rests.
            if (state := self._file_state()) != self._seen and state == last:
                self._try_new_file(state)
            last = state

    def _try_new_file(self, state: FileState) -> None:
        try:
            self._take_over()
            self._seen, self.problem = state, None
        except Exception as error:  # whatever it is, the model in service stays
            cause = str(error) if isinstance(error, WeebillError) else repr(error)
            if cause != self.problem:
                self.progress.warn(f"still serving the earlier model: {cause}")
            self.problem = cause
            if isinstance(error, ModelFileError):
                self._seen = state
            else:
                time.sleep(_RETRY_SECONDS)

    def _take_over(self) -> None:
        model, before = read_model(self.settings.model), self.current
        if model.manifest == before.manifest:  # only its classes differ
            before.model = model
            before.catch_up()
            return
        edition = self._started(Edition(model, self._galleries, self.progress))
        if edition.manifest.tag == before.manifest.tag:
            self._serve(edition, *self.editions.values())
        else:
            self._grace_ends = time.monotonic() + self.settings.grace_seconds
            self._serve(edition, before)
        self.progress.say(f"Now serving model {model.manifest.fingerprint}")

    def _started(self, edition: Edition) -> Edition:
        # Workers take turns, so that only the first has anything to encode.
        with sole_writer(self.gallery_path) if self.settings.workers > 1 else nullcontext():
            edition.catch_up()
        edition.start()
        return edition

    def _serve(self, newest: Edition, *earlier: Edition) -> None:
        editions = {edition.manifest.tag: edition for edition in (*earlier, newest)}
        for edition in {*self.editions.values()} - {*editions.values()}:
            edition.retire()
        self.editions, self.current = editions, newest

    def _file_state(self) -> FileState:
        return file_state(self.settings.model)
