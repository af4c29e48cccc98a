"""The logs in fixtures/logs are vLLM 0.32's own, with their paths shortened."""

import re

import pytest

from infersweep.engines import ENGINES, known_errors
from infersweep.errors import MeasurementError
from infersweep.launch.causes import explained, logged_caveats, with_remedy
from support.experiments import settings
from support.needs import ROOT

FIXTURES = ROOT / "tests/fixtures"
RAISED = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    {}\n{}\n'


def known(engine):
    return known_errors(settings(server={"engine": engine, "model": "m"}).server)


def failure(folder, engine="vllm", start=0, **logs):
    for name, text in logs.items():
        (folder / f"{name}.log").write_text(text)
    starts = {folder / f"{name}.log": start for name in logs}
    return explained("server_start", "it exited", starts, known(engine))


@pytest.mark.parametrize("engine", ["vllm", "dynamo", "command"])
@pytest.mark.parametrize(
    ("cause", "said", "setting"),
    [
        ("memory", "0.35 GiB KV cache is needed", "`max-model-len`"),
        ("context_too_long", "max_model_len (100000) is greater", "`max-model-len`"),
        ("parallel_size", "attention heads (9) must be divisible", "`server.tensor_parallel`"),
    ],
)
def test_a_real_log_gives_its_cause_and_the_setting(tmp_path, engine, cause, said, setting):
    error = failure(tmp_path, engine, server=(FIXTURES / f"logs/vllm_{cause}.txt").read_text())
    assert (error.cause, error.log) == (cause, tmp_path / "server.log")
    assert said in str(error) and setting in str(error)
    assert "pid=" not in str(error)


@pytest.mark.parametrize(
    ("engine", "line", "cause"),
    [
        ("vllm", "vllm: error: unrecognized arguments: --fast", "unknown_flag"),
        ("vllm", "OSError: You are trying to access a gated repo.", "gated_model"),
        ("sglang", "RuntimeError: Not enough memory. Please try to increase --mem", "memory"),
        ("trtllm", "3: Executor creation failed due to insufficient GPU memory.", "memory"),
        ("llamacpp", "error: invalid argument: --fast", "unknown_flag"),
        ("transformers", "torch.OutOfMemoryError: CUDA out of memory.", "memory"),
        ("vllm", "slurmstepd: error: Detected 1 oom_kill event in StepId=4.0.", "host_memory"),
    ],
)  # fmt: skip
def test_each_engine_knows_its_own_words(tmp_path, engine, line, cause):
    assert failure(tmp_path, engine, server=f"loading\n{line}\nbye\n").cause == cause


def test_an_unknown_error_is_the_first_that_the_engine_did_not_get_over(tmp_path):
    log = (
        "WARNING 12-27 [tuner.py:3] CUDA out of memory, so a smaller tactic is tried\n"
        + RAISED.format("except torch.OutOfMemoryError:", "KeyError: 'llama9'")
        + "\nDuring handling of the above exception, another exception occurred:\n\n"
        + RAISED.format("raise", "ValueError: the model type llama9 is unknown")
        + RAISED.format("raise", "RuntimeError: the worker is gone")
    )
    error = failure(tmp_path, server=log)
    assert error.cause is None
    assert str(error).endswith("server.log: ValueError: the model type llama9 is unknown")


def test_the_cause_may_be_in_the_log_of_a_process_that_has_not_exited(tmp_path):
    error = failure(tmp_path, router="OSError: refused\n", decode="CUDA out of memory\n")
    assert (error.cause, error.log.name) == ("memory", "decode.log")


def test_what_was_logged_before_the_point_is_no_cause_of_its_end(tmp_path):
    error = failure(tmp_path, start=19, server="CUDA out of memory\nserving\n")
    assert (error.cause, str(error), error.log.name) == (None, "it exited", "server.log")


@pytest.mark.parametrize("engine", ["vllm", "llamacpp", "transformers"])
def test_a_refused_prompt_gets_the_setting_to_change(engine):
    refusal = (FIXTURES / f"streams/{engine}_too_long.json").read_text()
    error = with_remedy(MeasurementError("no_success", refusal), known(engine))
    assert error.cause == "context_too_long"
    assert "Shorten `load.input_tokens`" in str(error)


def test_kernels_that_vllm_leaves_out_for_want_of_a_toolkit_are_told(tmp_path):
    (log := tmp_path / "server.log").write_text("INFO all is well\n")
    assert logged_caveats([log], ENGINES["vllm"].caveats) == []
    log.write_text("WARNING FlashInfer kernels are disabled: flashinfer-cubin is not installed\n")
    (caveat,) = logged_caveats([log], ENGINES["vllm"].caveats)
    assert "CUDA_HOME" in caveat


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_pinned_compiler_is_of_the_pinned_headers_release(engine):
    pins = dict(re.findall(r"(?m)^([\w-]+)==(\d+\.\d+)", (ROOT / f"envs/{engine}.txt").read_text()))
    parts = ("cuda-nvcc", "cuda-crt", "cuda-cccl", "nvvm")
    assert {pins[f"nvidia-{part}"] for part in parts} == {pins["nvidia-cuda-runtime"]}
