"""Everything that `participant` does for one session."""

from pathlib import Path

from ..interfaces.figures import DrawAlignment, DrawScan
from ..interfaces.jobs import Jobs
from ..interfaces.models import Model, TemplateModel
from ..interfaces.naming import figure_path, image_path, transform_path
from ..interfaces.novelty import CheckInput
from ..interfaces.registration import ProjectPriors
from ..interfaces.scoring import ScoreRegistration
from ..interfaces.study import Context, Part, Task
from .outputs import SEGMENTERS, add_tissues
from .preprocess import Prepared
from .registration import init_registration_wf
from .synthesis import init_evaluation_wf, init_synthesis_wf
from .wiring import Outputs, Port, Workflow


class _SessionBuilder:
    """Each method adds one part to ``workflow``, and returns what later parts need of it."""

    def __init__(self, jobs: Jobs, context: Context) -> None:
        self.jobs, self.session, self.context = jobs, jobs.session, context
        self.out = context.output_dir
        self.workflow = Workflow(jobs.session.workflow_name)
        prepared = Prepared(self.workflow, jobs.session, jobs.contrasts, jobs.couples(context.segmentation.priors))
        self.scans, self.aligned = prepared.scans, prepared.aligned

    def synthesis(self, task: Task) -> Outputs:
        first = self.scans[task.sources[0]]
        others = [self.aligned[c, task.sources[0]] for c in task.sources[1:]]
        return self.workflow.nest(
            init_synthesis_wf(self.jobs, task, self.context),
            sources=[first.image, *(other.out_file for other in others)],
            coverages=[other.coverage_file for other in others] or None,
            stripped=[self.scans[contrast].stripped for contrast in task.sources],
            region=first.region,
        )

    def registration(self, anchor: str, image: Outputs) -> Outputs:
        brain = {"mask": self.scans[anchor].mask, "pose": self.scans[anchor].pose}
        return self.workflow.nest(
            init_registration_wf(self.jobs, self.context), image=image.image, stripped=image.stripped, **brain
        )

    def priors(self, contrast: str, template: TemplateModel, registered: Outputs) -> Port:
        moved = self.aligned.get((str(self.jobs.anchor), contrast))
        grid = {"reference_file": self.scans[contrast].image, "matrix": moved.matrix if moved else None}
        inputs = {"model_file": str(template.path), "to_subject": registered.to_subject, **grid}
        return self.workflow.step(ProjectPriors, f"priors_{contrast}", **inputs).out_file

    def scan(self, contrast: str, model: Model, priors: Port | None) -> Port:
        """Write, check, segment and draw a real scan; give its tissue labels."""
        workflow = self.workflow
        scan = self.session.scans[contrast]
        prepared = self.scans[contrast]

        def named(desc: str, suffix: str) -> Path:
            return self.out / image_path(scan, suffix, desc=desc)

        sidecar = {"Sources": [scan.uri]}
        brain = {"in_file": prepared.image, "mask_file": prepared.mask}
        row = {"job": "input", "task": contrast, "model": model.hash, "split": self.jobs.splits[model.name]}
        known = {"model_file": str(model.path), "fingerprint": model.hash, "context": row, "label": scan.path.name}
        novelty = workflow.step(CheckInput, f"check_{contrast}", contrast=contrast, **brain, **known).map_file
        labels = add_tissues(
            workflow, contrast, scan, self.context, sidecar, contrast=contrast, priors_file=priors, **brain
        )
        figure = workflow.step(
            DrawScan, f"draw_{contrast}", raw_file=prepared.conformed, novelty_file=novelty, labels=labels, **brain
        )
        workflow.publish(prepared.image, named("preproc", contrast), sidecar, stripped=prepared.stripped)
        given = {"GivenMask": scan.mask.name} if scan.mask else {}
        workflow.publish(prepared.mask, named(contrast, "mask"), sidecar | {"Type": "Brain"} | given)
        workflow.publish(novelty, named(contrast, "novelty"), sidecar | {"ModelHash": model.hash})
        workflow.publish(figure.out_file, self.out / figure_path(self.session, contrast))
        workflow.describe(f"Tissues were segmented with {SEGMENTERS[self.context.segmenter]}.")
        return labels

    def alignment(self, moving: str, fixed: str, labels: Port) -> None:
        workflow = self.workflow
        scan = self.session.scans[moving]
        aligned = self.aligned[moving, fixed]
        reference = self.session.scans[fixed].uri
        sidecar = {"Sources": [scan.uri], "SpatialReference": reference}
        shown = {"in_file": self.scans[fixed].image, "mask_file": self.scans[fixed].mask, "labels": labels}
        figure = workflow.step(DrawAlignment, f"draw_{moving}_on_{fixed}", aligned_file=aligned.out_file, **shown)
        workflow.publish(aligned.transform_file, self.out / transform_path(scan, "rigid", moving, fixed))
        path = self.out / image_path(scan, moving, space=fixed, desc="preproc")
        workflow.publish(aligned.out_file, path, sidecar, stripped=self.scans[moving].stripped)
        workflow.publish(figure.out_file, self.out / figure_path(self.session, f"{moving}AlignedTo{fixed}"))
        workflow.describe("Contrasts of one session were aligned rigidly by mutual information.")

    def evaluation(self, task: Task, made: Outputs, source_labels: Port, priors: Port | None) -> Port:
        first = self.scans[task.sources[0]]
        real = self.aligned.get((task.target, task.sources[0]))
        return self.workflow.nest(
            init_evaluation_wf(self.jobs, task, self.context),
            image=made.image,
            lookup=made.lookup,
            source=first.image,
            source_labels=source_labels,
            real=real.out_file if real else None,
            mask=first.mask,
            priors=priors,
        ).labels

    def registration_scores(self, template: TemplateModel, registered: Outputs, labels: Port) -> None:
        jobs = self.jobs
        models = [template, *([jobs.syntheses[jobs.stand_in]] if jobs.stand_in else [])]
        splits = [self.jobs.splits[model.name] for model in models]
        row = {
            "job": "registration",
            "task": template.contrast,
            "method": jobs.method,
            "model": "+".join(model.hash for model in models),
            "input": "synthetic" if jobs.stand_in else "real",
            "segmenter": self.context.segmenter,
            "split": next((split for split in splits if split != "test"), "test"),
        }
        inputs = {"to_template": registered.to_template, "measures": registered.measures, "labels": labels}
        self.workflow.step(
            ScoreRegistration, "score_registration", model_file=str(template.path), context=row, **inputs
        )


def init_session_wf(jobs: Jobs, context: Context) -> Workflow:
    """Prepare a session's scans, synthesize, register, segment, score and draw."""
    build = _SessionBuilder(jobs, context)
    adding, template, anchor = build.workflow.adding, jobs.template, jobs.anchor
    made: dict[Task, Outputs] = {}
    priors: dict[str, Port] = {}
    labels: dict[str | Task, Port] = {}
    for task in jobs.syntheses:
        with adding(Part("synthesis", str(task))):
            made[task] = build.synthesis(task)
    if template and anchor:
        with adding(template.space.part):
            registered = build.registration(anchor, made[jobs.stand_in] if jobs.stand_in else build.scans[anchor])
    for contrast, model in jobs.contrasts.items():
        with adding(Part("input", contrast)):
            if template and context.segmentation.priors:
                priors[contrast] = build.priors(contrast, template, registered)
            labels[contrast] = build.scan(contrast, model, priors.get(contrast))
    for moving, fixed in build.aligned:
        with adding(Part("alignment", f"{moving}:{fixed}")):
            build.alignment(moving, fixed, labels[fixed])
    for task in jobs.syntheses:
        with adding(Part("synthesis", str(task))):
            labels[task] = build.evaluation(task, made[task], labels[task.sources[0]], priors.get(task.sources[0]))
    if template and anchor:
        with adding(template.space.part):
            build.registration_scores(template, registered, labels[jobs.stand_in or anchor])
    return build.workflow
