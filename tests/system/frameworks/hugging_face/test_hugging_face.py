"""Hugging Face's libraries choose tarry and agree with the CPU. `hf_runner.py` runs the cases."""

import socket
from pathlib import Path

import pytest

HERE = Path(__file__).parent
EVERY_CASE = (
    "trainer_cases",
    "accelerate_cases",
    "inference_cases",
    "generation_cases",
    "diffusers_cases",
    "embedding_cases",
)
LIMIT = {"TARRY_MEMORY_LIMIT": str(16 * 2**20)}


@pytest.fixture
def run_cases(run_python):
    def run(*cases, **settings):
        assert "holds" in run_python(HERE / "hf_runner.py", *cases, **settings)

    return run


def test_where_cuda_is_still_cuda(run_cases):
    """Here every choice of tarry is a patch's doing."""
    run_cases(
        "trainer_cases:resumes_in_bfloat16,reports_memory,compiles_no_more_once_steady",
        "accelerate_cases",
        "inference_cases:pipelines,device_maps,safetensors_files,lora,butterfly_adapters",
        "embedding_cases",
        "memory_cases:failed_attempts_leave_nothing,an_attempt_that_reads_nothing_fails_in_time",
        TARRY_AS_CUDA="0",
        **LIMIT,
    )


def test_standing_in_for_cuda(run_cases):
    run_cases(
        "trainer_cases:accumulates_clips_and_checkpoints,resumes_in_float16",
        "inference_cases:device_maps,generates,experts_and_state_spaces",
        "generation_cases",
        "diffusers_cases:paints,offloads",
        "stand_in_cases",
    )


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"TARRY_AS_CUDA": "0"}, {"cpus": 2}], ids=["bare", "two devices as cuda"])
def test_every_case(run_cases, settings):
    run_cases(*EVERY_CASE, **settings)


@pytest.mark.slow
def test_searches_for_a_batch_size(run_cases):
    run_cases("memory_cases", **LIMIT)


@pytest.mark.slow
def test_on_simulated_gpus(run_cases):
    run_cases("trainer_cases:resumes_in_float16", "inference_cases:pipelines,lora", "embedding_cases:encodes", gpus=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "as_cuda"),
    [
        ("torch.distributed.run --standalone --nproc-per-node 2", "0"),
        ("accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {port}", "1"),
    ],
)
def test_among_ranks(run_python, tmp_path, launcher, as_cuda):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = launcher.format(port=server.getsockname()[1]).split()
    assert (
        run_python("-m", *command, HERE / "hf_ranks.py", tmp_path, cpus=2, TARRY_AS_CUDA=as_cuda).count("agreed") == 2
    )
