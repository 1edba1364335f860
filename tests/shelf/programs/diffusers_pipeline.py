"""Make images with a tiny Stable Diffusion pipeline."""

import diffusers
import torch
from digests import run, show

WIDTH = 16
# The noise schedule of Stable Diffusion 1.5.
SCHEDULE = {
    "beta_schedule": "scaled_linear",
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "steps_offset": 1,
}


def make_image(scheduler, dtype=torch.float32):
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(WIDTH, WIDTH),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=WIDTH,
        attention_head_dim=2,
        norm_num_groups=4,
    )
    vae = diffusers.AutoencoderKL(
        block_out_channels=(WIDTH, WIDTH),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        norm_num_groups=4,
    )
    pipeline = diffusers.StableDiffusionPipeline(
        unet=unet.eval(),
        vae=vae.eval(),
        scheduler=scheduler,
        text_encoder=None,
        tokenizer=None,
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    if dtype != pipeline.dtype:
        pipeline.to(dtype=dtype)
    pipeline.set_progress_bar_config(disable=True)
    prompt, negative_prompt = torch.randn(2, 1, 6, WIDTH, dtype=dtype)
    output = pipeline(
        prompt_embeds=prompt,
        negative_prompt_embeds=negative_prompt,
        num_inference_steps=4,
        generator=torch.Generator().manual_seed(1),
        output_type="np",
    )
    show("image", output.images)


def ddim():
    make_image(diffusers.DDIMScheduler(**SCHEDULE, clip_sample=False))


def euler_ancestral():
    make_image(diffusers.EulerAncestralDiscreteScheduler(**SCHEDULE))


def euler_in_bf16():
    make_image(diffusers.EulerDiscreteScheduler(**SCHEDULE), torch.bfloat16)


def dpm_solver():
    """Its last step takes the logarithm of a sigma of 0."""
    make_image(diffusers.DPMSolverMultistepScheduler(**SCHEDULE, use_karras_sigmas=True))


def unipc():
    make_image(diffusers.UniPCMultistepScheduler(**SCHEDULE))


def kdpm2():
    """Its table of sigmas has NaNs in entries that no step uses."""
    make_image(diffusers.KDPM2DiscreteScheduler(**SCHEDULE))


if __name__ == "__main__":
    run(ddim, euler_ancestral, euler_in_bf16, dpm_solver, unipc, kdpm2)
