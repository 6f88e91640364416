"""Keeping two models up to date with the labels: a draft at once, and then the one that `classify` would train."""

import threading
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from torchrs.api.labelling.background import Job, Lane, News
from torchrs.api.labelling.project import Project, Settings
from torchrs.core.errors import TorchrsError
from torchrs.raster.labels.layer import LabelLayer
from torchrs.raster.scenes.scene import Scene
from torchrs.tiles.browsing import SceneBrowser

if TYPE_CHECKING:
    from torchrs.api.labelling.engine import Engine
    from torchrs.model.model import Model

# Each stage waits up to so many seconds for the view of the stage before, so as not to take its cores.
_IMAGE_SECONDS = 3.0
_DRAFT_SECONDS = 0.5
_SETTLED_SECONDS = 1.5


@dataclass(frozen=True)
class Trained:
    revision: int  # of the labels and the settings that it was trained on
    model: "Model"
    scene: Scene  # without any bands that training found dead
    reduced: "Model | None"  # for the pixels of an overview
    settings: Settings | None = None  # None for a draft
    warnings: tuple[str, ...] = ()  # of its training, for its report


class Learner:
    """Trains in the background, and drops the work on any revision but the newest.

    Attributes:
        draft, settled: the latest of each, which may be of an earlier revision.
        level: the level of the view, whose pixels are at hand.
        view_drawn: to be set when a view has been answered.
    """

    def __init__(self, project: Project, scene: Scene, browser: SceneBrowser, news: News) -> None:
        self.revision = 0
        self.draft: Trained | None = None
        self.settled: Trained | None = None
        self.warnings: list[str] = []
        self.suspects: list[dict[str, Any]] | None = None
        self.level = 0
        self.view_drawn = threading.Event()
        self.drafting = Lane(news)
        self.training = Lane(news)
        self._auditing = Lane(news)
        self._opening = project, scene, browser
        self._engine: Engine | None = None
        self._loading = threading.Lock()
        self._lock = threading.RLock()
        self._is_closed = False

    @property
    def engine(self) -> "Engine":
        """The first use loads PyTorch."""
        with self._loading:
            if self._engine is None:
                from torchrs.api.labelling.engine import Engine

                engine = Engine(*self._opening)
                engine.warm_up()
                self._engine = engine
            return self._engine

    @property
    def device_name(self) -> str | None:
        """None until PyTorch has loaded."""
        return None if self._engine is None else self._engine.device_name

    def current(self) -> Trained:
        """The settled model of the labels and settings as they are now."""
        settled = self.settled
        if settled is None or settled.revision != self.revision:
            raise TorchrsError("There is no settled model of these labels yet.")
        return settled

    def follow(self, layer: LabelLayer, settings: Settings) -> None:
        with self._lock:
            self.revision += 1
            self.training.cancel()
            self._auditing.cancel()
            self.drafting.start(partial(self._make_draft, layer, settings, self.revision))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self.view_drawn.set()
        for lane in (self.drafting, self.training, self._auditing):
            lane.close()

    def _make_draft(self, layer: LabelLayer, settings: Settings, revision: int, job: Job) -> None:
        if self._engine is None:
            self.view_drawn.wait(_IMAGE_SECONDS)
            job.check()
        draft = self.engine.draft(layer, self.level, revision)
        with self._lock:
            job.check()
            self.draft = draft
            if draft is None:
                self.settled = self.suspects = None
                self.warnings = []
            if not self._is_closed:
                self.view_drawn.clear()
                self.training.start(partial(self._settle, layer, settings, revision))

    def _settle(self, layer: LabelLayer, settings: Settings, revision: int, job: Job) -> None:
        needed = 1 if settings.learns_from_positives else 2
        if len({label.code for label in layer.labels.values()}) < needed:
            return
        self.view_drawn.wait(_DRAFT_SECONDS)
        job.check()
        settled, samples = self.engine.train(layer, settings, revision)

        def find_suspects(auditing: Job) -> None:
            auditing.cancelled.wait(_SETTLED_SECONDS)
            auditing.check()
            suspects = self.engine.suspects(samples, layer)
            auditing.check()
            self.suspects = suspects

        with self._lock:
            job.check()
            self.settled = settled
            self.warnings = job.warnings
            self.suspects = None
            if not self._is_closed:
                self._auditing.start(find_suspects)
