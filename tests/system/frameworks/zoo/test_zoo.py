"""Lightning, timm, PyG, GPyTorch, BoTorch and torchvision give the CPU's results, with the stand-in on or off."""

import sys
from pathlib import Path

import pytest
from torch.distributed.elastic.utils.distributed import get_free_port

HERE = Path(__file__).parent
slow = pytest.mark.slow

QUICK = {
    "lightning": "choice_of_accelerator every_stage precision.fp16_mixed resumption.fp32 seeding fabric.fp16 "
    "batch_size_finder.power",
    "timm": "default_device training_script loader_with_random_erasing optimizer.lamb",
    "graph": "choice_of_device convolution.gat sparse_adjacency.csr pooling_and_utilities profile_helpers",
    "gaussian_process": "inducing_points.classification bayesian_optimisation",
    "vision": "detector_under_autocast.mask_rcnn transforms.affine",
}
SETTINGS = {"lightning": {"TARRY_MEMORY_LIMIT": "8MiB"}}


@pytest.fixture
def check(run_python):
    def run(library, *cases, **settings):
        script = HERE / f"{library}_cases.py"
        output = run_python("-W", "error:tarry's patch", script, *cases, **SETTINGS.get(library, {}), **settings)
        assert "holds" in output

    return run


@pytest.mark.parametrize(
    ("library", "as_cuda"),
    [("lightning", "1"), ("timm", "0"), ("graph", "0"), ("gaussian_process", "1"), ("vision", "1")],
)
def test_the_main_cases(check, library, as_cuda):
    check(library, *QUICK[library].split(), cpus=2, TARRY_AS_CUDA=as_cuda)


def test_lightning_under_its_old_names_and_imported_before_tarry(check):
    settings = {"OLD_NAMES": "1", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "TARRY_AS_CUDA": "0"}
    check("lightning", "choice_of_accelerator", "resumption.fp16", "seeding", "fabric.fp16", cpus=2, **settings)


@slow
@pytest.mark.parametrize("as_cuda", ["0", "1"])
@pytest.mark.parametrize("library", QUICK)
def test_all_cases(check, library, as_cuda):
    check(library, cpus=2, TARRY_AS_CUDA=as_cuda)


@slow
def test_lightning_on_gpus(check):
    check("lightning", "every_stage", "precision.fp16_mixed", "resumption.fp32", "fabric.fp16", gpus=2)


@pytest.mark.parametrize(
    ("arguments", "as_cuda"),
    [
        ("trainer gpu ddp 2 2", "1"),
        pytest.param("trainer auto auto 2 2", "0", marks=slow),
        pytest.param("trainer cuda ddp_spawn 2 2", "1", marks=slow),
        pytest.param("trainer tarry ddp_fork 2 2", "0", marks=slow),
        pytest.param("fabric cuda ddp 2 2", "1", marks=slow),
        pytest.param("fabric auto ddp 2 2", "0", marks=slow),
    ],
)
def test_two_devices_make_two_ranks(run_python, arguments, as_cuda):
    assert "agrees" in run_python(HERE / "lightning_ranks.py", *arguments.split(), cpus=2, TARRY_AS_CUDA=as_cuda)


@slow
def test_fabric_run_starts_the_ranks(run_python):
    options = "--accelerator=cuda", "--devices=2", f"--main-port={get_free_port()}"
    launcher = Path(sys.executable).with_name("fabric"), "run", *options
    output = run_python(*launcher, HERE / "lightning_ranks.py", "fabric", "auto", "auto", "auto", "2", cpus=2)
    assert output.count("agrees") == 2


@slow
def test_a_lone_rank_uses_all_devices(run_python):
    output = run_python(HERE / "lightning_ranks.py", "trainer", "gpu", "ddp", "-1", "1", cpus=2)
    assert "agrees on cpu:0 cpu:1" in output


@slow
def test_of_processes_in_lockstep_only_one_writes(run_python, tmp_path):
    run_python("-m", "tarry", "launch", "-n", "2", HERE / "lightning_lockstep.py", tmp_path)
    written = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.ckpt")}
    assert written == {"lightning_logs/version_0/checkpoints/epoch=1-step=6.ckpt"}
    assert len(list(tmp_path.glob("lightning_logs/*"))) == 1


@slow
def test_the_ranks_of_torchrun(run_python):
    launcher = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    output = run_python(*launcher, HERE / "lightning_ranks.py", "trainer", "auto", "auto", "auto", "2", cpus=2)
    assert output.count("agrees") == 2
