"""Everything that `participant` does for one session."""

from pathlib import Path
from typing import Any

from ..interfaces.anatomy import anatomy_model
from ..interfaces.figures import DrawAlignment, DrawScan
from ..interfaces.jobs import SUBJECT_PART, Jobs, Timeline
from ..interfaces.models import Model, TemplateModel
from ..interfaces.naming import image_path, subject_template_path, transform_path
from ..interfaces.novelty import CheckInput
from ..interfaces.registration import ProjectPriors
from ..interfaces.study import Context, Part, Task
from .outputs import SEGMENTERS, add_tissues, publish_figures
from .preprocess import Prepared
from .registration import init_registration_wf, init_warping_wf
from .synthesis import init_evaluation_wf, init_synthesis_wf
from .wiring import Outputs, Port, Workflow


class _SessionBuilder:
    """Each method adds one part to ``workflow``, and returns what later parts need of it."""

    def __init__(self, jobs: Jobs, context: Context) -> None:
        self.jobs, self.session, self.context = jobs, jobs.session, context
        self.out = context.output_dir
        self.workflow = Workflow(jobs.session.workflow_name)
        couples = jobs.couples(context.segmentation.priors)
        sources = {contrast for task in jobs.syntheses for contrast in task.sources}
        prepared = Prepared(self.workflow, jobs.session, jobs.contrasts, couples, context.threads, sources)
        self.scans, self.aligned, self.looks = prepared.scans, prepared.aligned, prepared.looks

    def synthesis(self, task: Task) -> Outputs:
        first = self.scans[task.sources[0]]
        others = [self.aligned[c, task.sources[0]] for c in task.sources[1:]]
        return self.workflow.nest(
            init_synthesis_wf(self.jobs, task, self.context),
            sources=[first.image, *(other.out_file for other in others)],
            coverages=[other.coverage_file for other in others] or None,
            stripped=[self.scans[contrast].stripped for contrast in task.sources],
            looks=[self.looks[contrast] for contrast in task.sources],
            region=first.region,
            outline=first.outline,
        )

    def registration(self, model: TemplateModel, made: dict[Task, Outputs], own: Outputs | None) -> Outputs:
        """``own`` is the map to the subject's template, if the way leads through that."""
        scan, stand_in = self.scans[self.jobs.scan_for(model).contrast], self.jobs.stand_in_for(model)
        image = made[stand_in] if stand_in else scan
        inputs = {"image": image.image, "stripped": image.stripped, "mask": scan.mask, "pose": scan.pose}
        inputs |= {"deformation": own.deformation, "affine": own.affine} if own else {}
        return self.workflow.nest(init_registration_wf(self.jobs, model, self.context), **inputs)

    def subject_template(self, timeline: Timeline, model: TemplateModel) -> None:
        sidecar = {"Sources": [scan.uri for scan in timeline.scans], "SkullStripped": True, "SpatialReference": "orig"}
        path = self.out / subject_template_path(self.session, model.contrast)
        self.workflow.publish(timeline.template_file, path, sidecar)

    def warping(self, model: TemplateModel, registered: Outputs, tissues: Outputs) -> None:
        self.workflow.nest(
            init_warping_wf(self.jobs, model, self.context),
            to_template=registered.to_template,
            total=registered.total,
            measures=registered.measures,
            labels=tissues.labels_file,
            tissues=tissues.tissue_files,
        )

    def priors(self, contrast: str, template: TemplateModel, registered: Outputs) -> Port:
        moved = self.aligned.get((self.jobs.scan_for(template).contrast, contrast))
        grid = {"reference_file": self.scans[contrast].image, "matrix": moved.matrix if moved else None}
        inputs = {"model_file": str(template.path), "to_subject": registered.to_subject, **grid}
        return self.workflow.step(ProjectPriors, f"priors_{contrast}", **inputs).out_file

    def _named(self, contrast: str, desc: str, suffix: str) -> Path:
        return self.out / image_path(self.session.scans[contrast], suffix, desc=desc)

    def _novelty(self, contrast: str, model: Model) -> Port:
        scan, prepared = self.session.scans[contrast], self.scans[contrast]
        novelty = self.workflow.step(
            CheckInput,
            f"check_{contrast}",
            in_file=prepared.image,
            mask_file=prepared.mask,
            contrast=contrast,
            model_file=str(model.path),
            fingerprint=model.hash,
            context={"job": "input", "task": contrast, "model": model.hash, "split": self.jobs.splits[model.name]},
            label=scan.path.name,
        ).map_file
        sidecar = {"Sources": [scan.uri], "ModelHash": model.hash}
        self.workflow.publish(novelty, self._named(contrast, contrast, "novelty"), sidecar)
        return novelty

    def _anatomy(self, contrast: str, priors: Port | None) -> Outputs:
        """Write a scan's mask and tissues; and for the reference, the session's mask and structures."""
        workflow, context = self.workflow, self.context
        scan, prepared = self.session.scans[contrast], self.scans[contrast]
        is_reference = contrast == self.session.reference
        sidecar = {"Sources": [scan.uri], "AnatomyHash": anatomy_model().hash}
        inputs: dict[str, Any] = {"in_file": prepared.image, "mask_file": prepared.mask, "contrast": contrast}
        inputs |= {"outline_file": prepared.outline, "priors_file": priors, "structures": is_reference, "measure": True}
        inputs["lesion_file"] = scan.lesion and str(scan.lesion)
        tissues = add_tissues(workflow, contrast, scan, context, sidecar, **inputs)

        origin = scan if scan.mask else self.session.scans[self.session.reference]
        about_mask = sidecar | {"Sources": sorted({scan.uri, origin.uri}), "Type": "Brain"}
        about_mask |= {"GivenMask": origin.mask.name} if origin.mask else {}
        workflow.publish(prepared.mask, self._named(contrast, contrast, "mask"), about_mask)
        if is_reference:
            workflow.publish(prepared.mask, self._named(contrast, "brain", "mask"), about_mask)
            workflow.publish(tissues.structures_file, self._named(contrast, "aseg", "dseg"), sidecar)
        workflow.describe(f"Tissues were segmented with {SEGMENTERS[context.segmenter]}.")
        return tissues

    def scan(self, contrast: str, model: Model | None, priors: Port | None) -> Outputs:
        """Write, check, segment and draw a real scan; give the outputs of its `Segment`."""
        workflow, prepared = self.workflow, self.scans[contrast]
        tissues = self._anatomy(contrast, priors)
        figure = workflow.step(
            DrawScan,
            f"draw_{contrast}",
            raw_file=prepared.conformed,
            in_file=prepared.image,
            mask_file=prepared.mask,
            labels=tissues.labels_file,
            structures_file=tissues.structures_file,
            novelty_file=self._novelty(contrast, model) if model else None,
        )
        sidecar = {"Sources": [self.session.scans[contrast].uri]}
        workflow.publish(
            prepared.image, self._named(contrast, "preproc", contrast), sidecar, stripped=prepared.stripped
        )
        publish_figures(workflow, figure, self.session, contrast, self.context)
        return tissues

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
        publish_figures(workflow, figure, self.session, f"{moving}AlignedTo{fixed}", self.context)
        workflow.describe("Contrasts of one session were aligned rigidly by mutual information.")

    def evaluation(self, task: Task, made: Outputs, source_labels: Port, priors: Port | None) -> None:
        first = self.scans[task.sources[0]]
        real = self.aligned.get((task.target, task.sources[0]))
        self.workflow.nest(
            init_evaluation_wf(self.jobs, task, self.context),
            image=made.image,
            uncertainty=made.uncertainty,
            lookup=made.lookup,
            source=first.image,
            source_labels=source_labels,
            real=real.out_file if real else None,
            mask=first.mask,
            outline=first.outline,
            priors=priors,
        )


def _add_registrations(build: _SessionBuilder, made: dict[Task, Outputs]) -> list[tuple[TemplateModel, Outputs]]:
    """With a timeline, only the spaces that its template has reached can be reached."""
    jobs, adding, own, maps = build.jobs, build.workflow.adding, None, []
    timeline, spaces = jobs.timeline, jobs.spaces
    if timeline:
        spaces = [model for model in spaces if model.space.name in timeline.onward]
    if timeline and timeline.model:
        with adding(SUBJECT_PART):
            own = build.registration(timeline.model, made, None)
            maps.append((timeline.model, own))
            if jobs.session.label == timeline.sessions[0].label:
                build.subject_template(timeline, timeline.model)
    for model in spaces:
        with adding(model.space.part):
            maps.append((model, build.registration(model, made, own)))
    return maps


def init_session_wf(jobs: Jobs, context: Context) -> Workflow:
    """Prepare a session's scans, synthesize, register, segment, score and draw."""
    build = _SessionBuilder(jobs, context)
    adding = build.workflow.adding
    made: dict[Task, Outputs] = {}
    priors: dict[str, Port] = {}
    tissues: dict[str, Outputs] = {}
    for task in jobs.syntheses:
        with adding(Part("synthesis", str(task))):
            made[task] = build.synthesis(task)
    maps = _add_registrations(build, made)
    for contrast, model in jobs.contrasts.items():
        with adding(Part("input", contrast)):
            for template, registered in maps:
                if template is jobs.template and context.segmentation.priors:
                    priors[contrast] = build.priors(contrast, template, registered)
            tissues[contrast] = build.scan(contrast, model, priors.get(contrast))
    for moving, fixed in build.aligned:
        with adding(Part("alignment", f"{moving}:{fixed}")):
            build.alignment(moving, fixed, tissues[fixed].labels_file)
    for task in jobs.syntheses:
        with adding(Part("synthesis", str(task))):
            build.evaluation(task, made[task], tissues[task.sources[0]].labels_file, priors.get(task.sources[0]))
    for template, registered in maps:
        with adding(template.space.part):
            build.warping(template, registered, tissues[jobs.scan_for(template).contrast])
    return build.workflow
