"""``--init-from``: the model that each synthesis starts from."""

import logging
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path

from ..interfaces.learning import bundled_model
from ..interfaces.models import Model, SynthesisModel, load_models
from ..interfaces.stored import MODEL_FILE
from ..interfaces.study import ANY, Task
from ..pipeline.errors import require
from ..pipeline.transcscn.settings import SynthesisSettings

log = logging.getLogger("sparsebrain")


def _nearest(task: Task, folder: Path) -> SynthesisModel:
    """In a model's own folder, a folder of models, or an output folder."""
    found = [Model.load(folder / MODEL_FILE)] if (folder / MODEL_FILE).exists() else load_models(folder)
    models = [model for model in found or load_models(folder / "models") if isinstance(model, SynthesisModel)]
    shared = {
        model.name: len(model.sources if task.sources == ANY else {*model.sources} & {*task.sources})
        for model in models
    }
    fitting = [model for model in models if model.task.target == task.target and shared[model.name]]
    known = ", ".join(str(model.task) for model in models) or "none"
    require(fitting, f"{folder}: has no synthesis model to adapt to {task}; it has {known}")
    return max(fitting, key=lambda model: (model.task == task, shared[model.name]))


def start_for(
    task: Task, digests: Collection[str | None], settings: SynthesisSettings, options: Namespace
) -> SynthesisModel | None:
    """``digests`` are those of the study's scans."""
    if options.init_from:
        return None if options.init_from == "none" else _nearest(task, options.init_from)
    model = bundled_model(task.target)
    if model.settings("synthesis").shape != settings.shape:
        log.info("%s: starts afresh, since its layers are not those of the bundled model", task)
    elif any(scan in digests for scan in model.training_scans.values()):
        log.info(
            "%s: starts afresh, since the bundled model learned from these scans and would flatter the scores", task
        )
    else:
        return model
    return None
