"""A Snakemake executor that runs jobs through Ray's job API, on a shared file system."""

from typing import Any


def __getattr__(name: str) -> Any:
    """Loaded when Snakemake asks, so that `api` can be imported without Snakemake."""
    if name == "Executor":
        from snakemake_executor_plugin_ray.executor import Executor

        return Executor
    if name == "common_settings":
        from snakemake_interface_executor_plugins.settings import CommonSettings

        return CommonSettings(
            non_local_exec=True,
            implies_no_shared_fs=False,
            job_deploy_sources=False,
            pass_envvar_declarations_to_cmd=False,
            auto_deploy_default_storage_provider=False,
        )
    raise AttributeError(name)
