"""Everything that `participant` does for one session."""

from pathlib import Path

from ..interfaces.figures import DrawAlignment, DrawScan
from ..interfaces.models import Model
from ..interfaces.novelty import CheckInput
from ..interfaces.registration import ProjectPriors
from ..interfaces.scoring import ScoreRegistration
from .jobs import Jobs
from .outputs import SEGMENTERS, add_tissues, figure_path
from .preprocess import Prepared
from .registration import init_registration_wf
from .study import Execution, Task
from .synthesis import init_evaluation_wf, init_synthesis_wf
from .wiring import Outputs, Port, Workflow


class _SessionBuilder:
    """Each method adds one part to ``workflow``, and returns what later parts need of it."""

    def __init__(self, jobs: Jobs, run: Execution) -> None:
        self.jobs, self.session, self.run = jobs, jobs.session, run
        self.workflow = Workflow(jobs.session.workflow_name)
        prepared = Prepared(self.workflow, jobs.session, jobs.contrasts, jobs.couples(run.segmentation.priors))
        self.scans, self.aligned = prepared.scans, prepared.aligned

    def synthesis(self, task: Task, model: Model) -> Outputs:
        first = self.scans[task.sources[0]]
        others = [self.aligned[c, task.sources[0]] for c in task.sources[1:]]
        return self.workflow.nest(
            init_synthesis_wf(self.session, model, self.run),
            sources=[first.image, *(other.out_file for other in others)],
            coverages=[other.coverage_file for other in others] or None,
            stripped=[self.scans[contrast].stripped for contrast in task.sources],
            region=first.region,
        )

    def registration(self, anchor: str, image: Outputs) -> Outputs:
        brain = {"mask": self.scans[anchor].mask, "pose": self.scans[anchor].pose}
        return self.workflow.nest(
            init_registration_wf(self.jobs, self.run), image=image.image, stripped=image.stripped, **brain
        )

    def priors(self, contrast: str, template: Model, registered: Outputs) -> Port:
        moved = self.aligned.get((str(self.jobs.anchor), contrast))
        grid = {"reference_file": self.scans[contrast].image, "matrix": moved.matrix if moved else None}
        inputs = {"model_file": str(template.path), "to_subject": registered.to_subject, **grid}
        return self.workflow.step(ProjectPriors, f"priors_{contrast}", **inputs).out_file

    def scan(self, contrast: str, model: Model, priors: Port | None) -> Port:
        """Write, check, segment and draw a real scan; give its tissue labels."""
        workflow = self.workflow
        scan = self.session.scans[contrast]
        prepared = self.scans[contrast]

        def named(ending: str) -> Path:
            return self.run.anat_folder(scan) / f"{scan.stem}_desc-{ending}.nii.gz"

        sidecar = {"Sources": [self.run.source_uri(scan)]}
        brain = {"in_file": prepared.image, "mask_file": prepared.mask}
        row = {"job": "input", "task": contrast, "model": model.hash, "split": model.split_of(self.session.subject)}
        known = {"model_file": str(model.path), "fingerprint": model.hash, "context": row, "label": scan.path.name}
        novelty = workflow.step(CheckInput, f"check_{contrast}", contrast=contrast, **brain, **known).map_file
        labels = add_tissues(
            workflow, contrast, scan, self.run, sidecar, contrast=contrast, priors_file=priors, **brain
        )
        figure = workflow.step(
            DrawScan, f"draw_{contrast}", raw_file=prepared.conformed, novelty_file=novelty, labels=labels, **brain
        )
        workflow.publish(prepared.image, named(f"preproc_{contrast}"), sidecar, stripped=prepared.stripped)
        workflow.publish(prepared.mask, named(f"{contrast}_mask"), sidecar | {"Type": "Brain"})
        workflow.publish(novelty, named(f"{contrast}_novelty"), sidecar | {"ModelHash": model.hash})
        workflow.publish(figure.out_file, figure_path(self.session, contrast, self.run))
        return labels

    def alignment(self, moving: str, fixed: str, labels: Port) -> None:
        workflow = self.workflow
        scan = self.session.scans[moving]
        aligned = self.aligned[moving, fixed]
        folder = self.run.anat_folder(scan)
        reference = self.run.source_uri(self.session.scans[fixed])
        sidecar = {"Sources": [self.run.source_uri(scan)], "SpatialReference": reference}
        shown = {"in_file": self.scans[fixed].image, "mask_file": self.scans[fixed].mask, "labels": labels}
        figure = workflow.step(DrawAlignment, f"draw_{moving}_on_{fixed}", aligned_file=aligned.out_file, **shown)
        workflow.publish(aligned.transform_file, folder / f"{scan.stem}_from-{moving}_to-{fixed}_mode-image_xfm.txt")
        path = folder / f"{scan.stem}_space-{fixed}_desc-preproc_{moving}.nii.gz"
        workflow.publish(aligned.out_file, path, sidecar, stripped=self.scans[moving].stripped)
        workflow.publish(figure.out_file, figure_path(self.session, f"{moving}AlignedTo{fixed}", self.run))

    def evaluation(self, task: Task, made: Outputs, source_labels: Port, priors: Port | None) -> Port:
        first = self.scans[task.sources[0]]
        real = self.aligned.get((task.target, task.sources[0]))
        return self.workflow.nest(
            init_evaluation_wf(self.session, self.jobs.syntheses[task], self.run),
            image=made.image,
            lookup=made.lookup,
            source=first.image,
            source_labels=source_labels,
            real=real.out_file if real else None,
            mask=first.mask,
            priors=priors,
        ).labels

    def registration_scores(self, template: Model, registered: Outputs, labels: Port) -> None:
        jobs = self.jobs
        models = [template, *([jobs.syntheses[jobs.stand_in]] if jobs.stand_in else [])]
        splits = [model.split_of(self.session.subject) for model in models]
        row = {
            "job": "registration",
            "task": template.about["contrast"],
            "method": jobs.method,
            "model": "+".join(model.hash for model in models),
            "input": "synthetic" if jobs.stand_in else "real",
            "segmenter": self.run.segmenter,
            "split": next((split for split in splits if split != "test"), "test"),
        }
        inputs = {"to_template": registered.to_template, "measures": registered.measures, "labels": labels}
        self.workflow.step(
            ScoreRegistration, "score_registration", model_file=str(template.path), context=row, **inputs
        )


def init_session_wf(jobs: Jobs, run: Execution) -> Workflow:
    """Prepare a session's scans, synthesize, register, segment, score and draw."""
    build = _SessionBuilder(jobs, run)
    template = jobs.template
    anchor = jobs.anchor
    made = {task: build.synthesis(task, model) for task, model in jobs.syntheses.items()}
    priors: dict[str, Port] = {}
    if template and anchor:
        registered = build.registration(anchor, made[jobs.stand_in] if jobs.stand_in else build.scans[anchor])
        if run.segmentation.priors:
            priors = {contrast: build.priors(contrast, template, registered) for contrast in jobs.contrasts}

    labels = {contrast: build.scan(contrast, model, priors.get(contrast)) for contrast, model in jobs.contrasts.items()}
    for moving, fixed in build.aligned:
        build.alignment(moving, fixed, labels[fixed])
    made_labels = {t: build.evaluation(t, made[t], labels[t.sources[0]], priors.get(t.sources[0])) for t in made}
    if template and anchor:
        build.registration_scores(template, registered, made_labels[jobs.stand_in] if jobs.stand_in else labels[anchor])
    alignment = "Contrasts of one session were aligned rigidly by mutual information. " if build.aligned else ""
    build.workflow.__postdesc__ = f"{alignment}Tissues were segmented with {SEGMENTERS[run.segmenter]}."
    return build.workflow
