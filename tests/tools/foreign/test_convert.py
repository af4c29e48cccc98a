import re

import pytest

from infersweep.config.document import read_table
from infersweep.config.overrides import from_options
from infersweep.config.site import read_site
from infersweep.engines import ENGINES, check_server
from infersweep.errors import UsageError
from infersweep.plan.expand import expand
from infersweep.tools.foreign.convert import as_experiment, converted_text
from support.needs import outside_data


def planned(file, sets=()):
    table, given = read_table(file), from_options("--set", sets)
    return expand(as_experiment(table, file, given) or table, file, read_site(file.parent), given)


def points(file, **options):
    return [target for target in planned(file, **options).targets if target.category == "points"]


def printed(file, folder):
    folder.mkdir(exist_ok=True)
    (folder / "printed.yaml").write_text(converted_text(file))
    return folder / "printed.yaml"


@pytest.fixture
def job(fixtures, tmp_path):
    """The TensorRT-LLM job with some of its text replaced."""

    def edited(*changes, source="trtllm_job.yaml"):
        text = (fixtures / source).read_text()
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / source).write_text(text)
        return tmp_path / source

    return edited


def test_a_trtllm_job_plans_to_its_load_and_layout(job):
    low, high = points(job())
    load, server = high.settings.load, high.settings.server
    assert [(t.settings.load.concurrency, t.settings.load.request_count) for t in (low, high)] == [
        (4, 12),
        (20, 60),
    ]
    assert (str(load.input_tokens), str(load.output_tokens)) == ("70-100", "7-10")
    assert (load.stream, load.endpoint) == (False, "chat")
    assert (server.roles.prefill.gpus_each, server.roles.decode.gpus_each) == (2, 4)
    assert server.roles.decode.config["cuda_graph_config"] is None
    assert (server.env, server.router.env) == (
        {"LEVEL": "debug", "NOTE": "a b"},
        {"ROUTER_ONLY": "1"},
    )
    assert server.runtime.mounts == ("/models:/models", "/data:/data:ro")
    assert high.variant == "ctx1_gen2_dep2_batch48_eplb0_mtp2"


def test_slurm_settings_keep_their_meaning(job):
    slurm = points(job())[0].settings.slurm
    assert (slurm.time, slurm.qos, slurm.segment) == ("12:00:00", "short", True)
    assert slurm.extra_args == ("--exclude=n9", "--reservation=two words")


@pytest.mark.parametrize("written", ["'2,10'", "[2, 10]", "'2  10 2'"])
def test_concurrencies_may_be_listed_in_any_way(job, written):
    assert [t.settings.load.concurrency for t in points(job(("2 10", written)))] == [4, 20]


def test_files_are_found_beside_the_job_and_the_printed_experiment_is_the_same(job, tmp_path):
    (tmp_path / "prompts.jsonl").write_text("{}")
    (tmp_path / "engine.whl").write_text("")
    (tmp_path / "balancer.yaml").write_text("num_slots: 96")
    file = job(
        ("use_nv_sa_benchmark: true", "dataset_file: prompts.jsonl"),
        ("  model_path:", "  trtllm_wheel_path: engine.whl\n  trtllm_repo: /src\n  model_path:"),
        ("cuda_graph_config: null", "moe_config: {load_balancer: balancer.yaml}"),
        ("worker_config:", "profiling: {nsys_on: true, gen_profile_range: 5-9}\nworker_config:"),
        ("hardware:", "accuracy: {enable_accuracy_test: true, tasks: 'a,b'}\nhardware:"),
    )
    first = points(file)[0]
    settings = first.settings
    assert (settings.load.client, settings.load.dataset.name) == ("trtllm", "prompts.jsonl")
    assert settings.server.runtime.install.wheel.file == tmp_path / "engine.whl"
    assert settings.observe.profilers[0].ranges == {"prefill": "10-30", "decode": "5-9"}
    assert settings.accuracy.tasks == ("a", "b")
    assert "_eplb96_" in first.variant
    again = planned(printed(file, tmp_path / "elsewhere"))
    assert [t.id for t in again.targets] == [t.id for t in planned(file).targets]


def test_the_routers_settings_are_carried_over_without_its_key(job):
    key = "internal_request_auth_key: hunter22"
    extra = (
        f"router_config: {{type: load_balancing}}\nserver_config_extra: {{num_workers: 2, {key}}}"
    )
    file = job(("hardware:", f"{extra}\nhardware:"), ("max_batch_size: 48", key))
    (settings, _) = (target.settings for target in points(file))
    check_server(settings)
    policy = {"router": {"type": "load_balancing"}}
    assert settings.server.router.config == {
        "context_servers": policy,
        "generation_servers": policy,
        "num_workers": 2,
        "internal_request_auth_key": True,
    }
    assert "hunter22" not in converted_text(file)


def test_lm_evals_arguments_keep_their_types(job):
    section = "accuracy: {enable_accuracy_test: true, model_args_extra: 'a=512,b=false,c=0.5,d=x'}"
    accuracy = points(job(("hardware:", f"{section}\nhardware:")))[0].settings.accuracy
    assert accuracy.model_args == {"a": 512, "b": False, "c": 0.5, "d": "x"}
    assert accuracy.tasks == ("gsm8k",)


def test_a_repository_can_be_built_first(job):
    lines = "  trtllm_repo: /src\n  build_wheel: true\n  cuda_architectures: 90-real\n  model_path:"
    install = points(job(("  model_path:", lines)))[0].settings.server.runtime.install
    assert (install.repo, install.build, install.cuda_architectures) == ("/src", True, "90-real")


def test_placeholders_are_named_together_and_kept_by_convert(job, tmp_path):
    file = job(("batch\n", "<partition>\n"), ("/models/tiny", "<model>"), ("trial", "<job_name>"))
    with pytest.raises(UsageError) as refusal:
        planned(file)
    assert str(refusal.value).splitlines() == [
        f"{file}:2: slurm.partition is <partition>; fill it in",
        f"{file}:21: environment.model_path is <model>; fill it in",
        f"{file}: not used, and may stay unfilled: slurm.job_name (<job_name>)",
    ]
    with pytest.raises(UsageError, match=r"(?s)<partition>.*server\.model is <model>"):
        planned(printed(file, tmp_path))
    assert (
        points(file, sets=["slurm.partition=p", "server.model=m"])[0].settings.server.model == "m"
    )


def test_an_experiment_is_left_alone_with_its_angle_brackets(tmp_path):
    file = tmp_path / "own.yaml"
    file.write_text("server: {engine: sim}\nload: {extra_body: {stop: <eos>}}")
    assert as_experiment(read_table(file), file) is None
    with pytest.raises(UsageError, match="experiment already"):
        converted_text(file)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("multi_round", "multi_rounds", r"(?s).*:11: benchmark.multi_rounds: .*mean multi_round"),
        ("2 10", "2 ten", r":14: benchmark.concurrency_list"),
        ("12:00:00", "noon", r":4: slurm.time"),
        ("num_ctx_servers: 1", "num_ctx_servers: 0", ":17: .*gen_only_no_context"),
        ("use_nv_sa_benchmark: true", "dataset_file: ''", ":10: .*name a dataset"),
        ("LEVEL=debug", "LEVEL", ":22: .*entry 1 is not NAME=VALUE"),
    ],
)
def test_a_mistake_is_reported_at_its_line_of_the_job(job, old, new, message):
    with pytest.raises(UsageError, match=message):
        planned(job((old, new)))


def test_convert_prints_no_secret(job, fixtures):
    text = converted_text(job(("LEVEL=debug", "HF_TOKEN=hf_abcdefgh")))
    assert "hf_abcdefgh" not in text
    assert "# HF_TOKEN is a secret" in text
    assert "hunter2" not in converted_text(fixtures / "container_job.json")


def test_a_container_job_pairs_lengths_and_crosses_the_rest(fixtures, tmp_path):
    targets = points(printed(fixtures / "container_job.json", tmp_path))
    settings = [target.settings for target in targets]
    assert [
        (s.server.tensor_parallel, s.load.input_tokens.max, s.load.output_tokens.max)
        for s in settings
    ] == [(1, 10, 20), (1, 30, 40), (2, 10, 20), (2, 30, 40)]
    server, load = settings[0].server, settings[0].load
    assert (server.model, server.args["max-num-seqs"], load.requests) == ("amd/Tiny-FP8", 7, 50)
    assert server.args["enable-chunked-prefill"] == "false"
    assert not server.runtime.privileged


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[20, 40]", "[20]", ":5: Tiny-FP8: input_length has 2 values and output_length has 1"),
        ('"max_num_seqs"', '"batch_sizes"', "Tiny-FP8: max_num_seqs: this key is required"),
    ],
)
def test_a_container_job_that_cannot_run_is_refused(job, old, new, message):
    with pytest.raises(UsageError, match=message):
        converted_text(job((old, new), source="container_job.json"))


# A part of a published file's name -> GPUs, nodes, concurrencies, rounds
PUBLISHED = {
    "FP4_1k1k_ctx1_gen4": (36, 9, [4, 8, 16, 32, 64, 144], 8),
    "FP4_1k1k_ctx2_gen1": (24, 6, [2048], 8),
    "FP8_1k1k": (8, 2, [1, 2, 4, 8, 16, 36], 8),
    "128k8k": (56, 14, [13], 8),
    "eplb288_mtp3": (24, 6, [2150], 8),
    "example_config": (12, 3, [16], 8),
    "example_helix": (64, 16, [16], 1),
    "example_older": (12, 3, [16], 8),
    "32k4k": (36, 9, [2048], 5),
    "gpt-oss": (3, 1, [2048], 10),
    "8k1k_con64": (5, 2, [64], 10),
}


@pytest.mark.parametrize("part", PUBLISHED)
@pytest.mark.data
def test_a_published_trtllm_job_plans_once_it_is_filled_in(part, tmp_path):
    (source,) = outside_data("trtllm_disagg_configs").glob(f"*{part}*")
    text = re.sub(r"(dataset_file|trtllm_wheel_path): \"?[<\w/].*", r"\1: file", source.read_text())
    text = re.sub(r"<(\w+)>", r"\1", text.replace("<container_mount>", "/a:/a"))
    (tmp_path / "file").write_text("")
    (file := tmp_path / source.name).write_text(text)
    gpus, nodes, concurrencies, rounds = PUBLISHED[part]
    settings = [target.settings for target in points(file)]
    check_server(settings[0])
    needs = ENGINES["trtllm"].needs(settings[0].server, settings[0].cluster)
    assert (needs.gpus, needs.nodes) == (gpus, nodes)
    assert [each.load.concurrency for each in settings] == concurrencies
    assert [each.load.request_count for each in settings] == [c * rounds for c in concurrencies]
    assert [t.id for t in points(printed(file, tmp_path))] == [t.id for t in points(file)]


@pytest.mark.data
def test_published_container_jobs_convert_or_say_why_not():
    assert len(points(outside_data("azure/config_2025-02.json"))) == 6
    with pytest.raises(UsageError, match='"use_model": true; switch on one of'):
        converted_text(outside_data("azure/config_2024-12.json"))
    with pytest.raises(UsageError, match='no model has "type": "amd"'):
        converted_text(outside_data("azure/config_2024-09.json"))


def test_a_trtllm_jobs_gpu_type_is_its_hardware_label(job):
    file = job(("hardware: {", "hardware: {gpu_type: GB200, "))
    assert {target.settings.hardware for target in points(file)} == {"GB200"}


@pytest.mark.parametrize("around", ["{}", "{{base: {}}}"])
def test_an_srt_slurm_recipe_is_named_for_what_it_is(tmp_path, around):
    recipe = "{name: a, model: {path: m}, resources: {gpu_type: h100}, benchmark: {type: sa-bench}}"
    (file := tmp_path / "recipe.yaml").write_text(around.format(recipe))
    for read in (planned, converted_text):
        with pytest.raises(UsageError, match=r"^[^\n]*a recipe for srt-slurm[^\n]*$"):
            read(file)
