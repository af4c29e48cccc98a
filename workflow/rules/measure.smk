from infersweep.schedulers.ray import WHOLE_CLUSTER
from infersweep.pipeline.run import SPECS


resource_scopes:
    ray_share="global",


workflow.register_resource("ray_share", WHOLE_CLUSTER)


# One block. It writes each result itself, and declares only a marker: Snakemake deletes a job's
# outputs before it runs and when it fails, and no result may ever be deleted.
rule measure:
    input:
        pipeline.earlier_markers,
    output:
        touch(f"{SPECS}/{{run}}/{{block}}.done"),
    priority: pipeline.priority
    threads: pipeline.threads
    resources:
        **pipeline.resources(),
        # With `mpi` present but false, the job isn't wrapped in a step and can start its own.
        mpi=0,
    params:
        command=pipeline.command,
    shell:
        "exec {params.command:q}"


# Makes each result a target. It has no action, so forcing it measures and deletes nothing.
rule result:
    input:
        pipeline.marker_if_missing,
    output:
        "{folder}/{category,points|searches|accuracy}/{name}.json",
    localrule: True


# Makes a tuning's answer a target. The closing handler fills it in, with the report.
rule tuning:
    input:
        pipeline.tuning_markers,
    output:
        touch("{folder}/tuning.json"),
    localrule: True
    shell:
        ":"
