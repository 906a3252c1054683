"""`run`: from a corpus and models to loss tables, figures and a report."""

from collections.abc import Sequence
from typing import Unpack

from speechprobe.corpus.reading import CorpusLike
from speechprobe.features.settings import Thresholds
from speechprobe.probing.method import Method
from speechprobe.report.results import Results
from speechprobe.storage.sheets import write_csv
from speechprobe.workflows.job import Job, PathLike, Resources, as_list
from speechprobe.workflows.materials import Materials, Request
from speechprobe.workflows.publishing import open_output, write_results
from speechprobe.workflows.study import check_controls
from speechprobe.workflows.target_values import TargetSettings
from speechprobe.workflows.vectors import ModelLike


def run(
    corpus: CorpusLike,
    models: ModelLike | Sequence[ModelLike],
    out: PathLike | None = None,
    *,
    targets: str | Sequence[str] | None = None,
    test: CorpusLike | None = None,
    holdout: int | None = None,
    group: str | None = None,
    probe: str = "mlp",
    protocol: str = "default",
    controls: str | Sequence[str] | None = None,
    seed: int = 0,
    seeds: int = 1,
    layers: str | Sequence[str] | None = None,
    pooling: str = "mean",
    precision: str = "exact",
    alignments: PathLike | None = None,
    lexicon: PathLike | None = None,
    min_confidence: float | None = None,
    thresholds: Thresholds = Thresholds(),
    shard: str | None = None,
    **resources: Unpack[Resources],
) -> Results:
    """Probe every layer of the models for the targets, and write the results into ``out`` if it is given.

    ``targets`` names targets, families or the corpus's own columns; by default all 48 built-in ones. ``controls`` adds
    "untrained", "shuffled" or "mdl" to the standard baselines. With ``shard="I/N"``, the call only fills the cache for
    that part of the corpus and gives empty results. The other keywords are the options in docs/probing.md.
    """
    extra = check_controls(controls)
    settings = TargetSettings(alignments, lexicon, min_confidence, thresholds)
    method = Method(probe, protocol, seed, seeds)
    request = Request(
        corpus,
        models,
        as_list(targets),
        method,
        settings,
        test,
        holdout,
        group,
        as_list(layers),
        pooling,
        precision,
        "untrained" in extra,
    )
    folder = open_output(out, "run")
    with Job(**resources) as job:
        materials = Materials(job, request)
        if shard:
            materials.gather(shard)
            return Results([], skipped=job.skipped)
        study, inputs = materials.study()
        results = study.carry_out(job, inputs, materials.about("run") | {"controls": extra}, extra)
        if folder:
            with folder.publishing("run") as target:
                write_results(results, target, job.workers)
                write_csv(
                    study.rows.join(study.labels.to_frame().drop(columns=study.rows.columns, errors="ignore")),
                    target / "targets.csv",
                )
    return results
