from snakemake.utils import min_version

from infersweep.pipeline.workflow import RULES, Pipeline

min_version("9.27")

# Reads config/config.yaml; `--config KEY=VALUE` overrides it.
pipeline = Pipeline(workflow, config)


include: RULES / "measure.smk"
include: RULES / "report.smk"


rule all:
    default_target: True
    input:
        pipeline.all_markers,
    localrule: True
    # With an action it always runs, and so the report is brought up to date.
    shell:
        ":"
