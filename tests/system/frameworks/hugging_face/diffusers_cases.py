"""A tiny Stable Diffusion."""

import diffusers
import diffusers.training_utils
import torch
import torch.nn.functional as F
from hf_models import DEVICE, assert_close, is_on_tarry

diffusers.logging.set_verbosity_error()


def _pipeline():
    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel(
        sample_size=4,
        down_block_types=("CrossAttnDownBlock2D",),
        up_block_types=("UpBlock2D",),
        mid_block_type=None,
        block_out_channels=(8,),
        layers_per_block=1,
        norm_num_groups=2,
        cross_attention_dim=8,
        attention_head_dim=2,
    )
    vae = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=2)
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    return diffusers.StableDiffusionPipeline(vae, None, None, unet, scheduler, None, None, None, False)


def _paint(pipeline, generator_device="cpu"):
    prompts = torch.linspace(-1, 1, 48).view(2, 1, 3, 8)
    return pipeline(
        prompt_embeds=prompts[0],
        negative_prompt_embeds=prompts[1],
        height=8,
        width=8,
        num_inference_steps=2,
        generator=torch.Generator(generator_device).manual_seed(1),
        output_type="np",
    ).images


def _paint_with(pipeline, scheduler):
    pipeline.scheduler = scheduler.from_config(pipeline.scheduler.config)
    return _paint(pipeline)


def paints(directory):
    pipeline = _pipeline().to(DEVICE)
    assert is_on_tarry(pipeline.unet)
    assert_close(_paint(pipeline), _paint(_pipeline()), 1e-3)
    assert_close(_paint(pipeline, DEVICE), _paint(pipeline, DEVICE), 1e-3)


def schedulers(directory):
    here, there = _pipeline(), _pipeline().to(DEVICE)
    for name in ("DDPM", "PNDM", "EulerAncestralDiscrete", "DPMSolverMultistep", "UniPCMultistep"):
        scheduler = getattr(diffusers, f"{name}Scheduler")
        for pipeline in (here, there):
            pipeline.scheduler.register_to_config(skip_prk_steps=True)
        assert_close(_paint_with(there, scheduler), _paint_with(here, scheduler), 1e-2)


def loads_in_float16(directory):
    _pipeline().save_pretrained(directory)
    absent = dict.fromkeys(("text_encoder", "tokenizer", "safety_checker", "feature_extractor"))
    for device_map in (DEVICE, "balanced"):
        options = {"torch_dtype": torch.float16, "device_map": device_map}
        pipeline = diffusers.DiffusionPipeline.from_pretrained(directory, **options, **absent)
        assert is_on_tarry(pipeline.unet) and pipeline.unet.dtype == torch.float16
        assert_close(_paint(pipeline), _paint(_pipeline().to("cpu", torch.float16)), 5e-2)


def offloads(directory):
    expected = _paint(_pipeline())
    for enable in (
        lambda pipeline: pipeline.enable_model_cpu_offload(),
        lambda pipeline: pipeline.enable_sequential_cpu_offload(),
        lambda pipeline: pipeline.enable_group_offload(
            torch.device(DEVICE), offload_type="leaf_level", use_stream=True
        ),
    ):
        enable(pipeline := _pipeline())
        assert torch.empty(1, device=pipeline._execution_device).is_tarry
        assert_close(_paint(pipeline), expected, 1e-3)


def trains_a_denoiser(directory):
    def gradients(device):
        unet, scheduler = _pipeline().unet.to(device), diffusers.DDPMScheduler()
        unet.enable_gradient_checkpointing()
        average = diffusers.training_utils.EMAModel(unet.parameters())
        latents, noise = torch.randn(2, 2, 4, 4, 4).to(device)
        times, prompts = torch.tensor([3, 700], device=device), torch.randn(2, 3, 8).to(device)
        F.mse_loss(unet(scheduler.add_noise(latents, noise, times), times, prompts).sample, noise).backward()
        torch.optim.SGD(unet.parameters(), 0.1).step()
        average.step(unet.parameters())
        return [p.grad for p in unet.parameters()], average.shadow_params

    assert_close(gradients(DEVICE), gradients("cpu"))
