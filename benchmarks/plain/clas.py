"""CLAS and its equations 1 to 6, transcribed plainly. Tests and the benchmark hold the fast ones against this."""

import torch
from torch import nn
from torch.nn import functional

from medexp.models.clas import CLAS, ConvBlock3d
from medexp.tasks.echo.config import Loss


def network(model: CLAS, clips: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Logits and flows, with the weights of `model`. Sides must be multiples of 32."""

    def block(weights: nn.Module, x: torch.Tensor) -> torch.Tensor:
        assert isinstance(weights, ConvBlock3d)
        for conv, norm in zip(weights.convs, weights.norms, strict=True):
            assert isinstance(norm, nn.BatchNorm3d)
            x = functional.batch_norm(
                conv(x), norm.running_mean, norm.running_var, norm.weight, norm.bias, model.training
            )
            x = functional.relu(x, inplace=True)
        return x

    x, skips = clips.unsqueeze(1), list[torch.Tensor]()
    for weights in model.encoder:
        x = block(weights, functional.max_pool3d(x, (1, 2, 2)) if skips else x)
        skips.append(x)
    for weights, skip in zip(model.decoder, skips[-2::-1], strict=True):
        larger = [
            functional.interpolate(one, scale_factor=2, mode="bilinear", align_corners=True) for one in x.unbind(2)
        ]
        x = block(weights, torch.cat([torch.stack(larger, 2), skip], 1))
    logits = functional.conv3d(x, model.segmentation.weight[..., None, None, None], model.segmentation.bias)
    flows = functional.conv3d(x, model.motion.weight, model.motion.get_parameter("offset").flatten(), padding=1)
    return logits.transpose(1, 2), flows.transpose(1, 2)[:, :-1]


def warp(x: torch.Tensor, field: torch.Tensor) -> torch.Tensor:
    unmoved = functional.affine_grid(torch.eye(2, 3).to(field)[None], [1, *x.shape[1:]], align_corners=True)
    return functional.grid_sample(x, (unmoved + field.permute(0, 2, 3, 1)).clamp(-1, 1), align_corners=True)


def dice(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return ((2 * (a * b).sum((2, 3)) + 1e-5) / ((a + b).sum((2, 3)) + 1e-5)).mean()


def cc(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    ones = a.new_ones(1, 1, 9, 9)
    sum_a, sum_b, aa, bb, ab = (functional.conv2d(x, ones, padding=4) for x in (a, b, a * a, b * b, a * b))
    return ((ab - sum_a * sum_b / 81) ** 2 / ((aa - sum_a**2 / 81) * (bb - sum_b**2 / 81) + 1e-5)).mean()


def smoothness(field: torch.Tensor) -> torch.Tensor:
    down, across = field[:, :, 1:] - field[:, :, :-1], field[..., 1:] - field[..., :-1]
    return ((down**2).mean() + (across**2).mean()) / 2


def losses(
    clips: torch.Tensor, labels: torch.Tensor, logits: torch.Tensor, flows: torch.Tensor, config: Loss
) -> dict[str, torch.Tensor]:
    frames, zero = clips.shape[1], clips.new_zeros(())
    last, x, p = frames - 1, clips.unsqueeze(2).unbind(1), logits.softmax(2).unbind(1)
    forward, backward = flows[:, :, :2].unbind(1), flows[:, :, 2:].unbind(1)
    given = {0: labels[:, 0].long(), last: labels[:, 1].long()}
    y = {t: functional.one_hot(given[t], logits.shape[2]).permute(0, 3, 1, 2).to(logits) for t in given}

    sga = sum((functional.cross_entropy(logits[:, t], given[t]) + 1 - dice(y[t], p[t]) for t in y), zero) / 2
    ota = zero
    for t in range(last):
        ota = ota - (cc(x[t + 1], warp(x[t], forward[t])) + cc(x[t], warp(x[t + 1], backward[t]))) / (2 * last)
        ota = ota + config.smoothness * (smoothness(forward[t]) + smoothness(backward[t])) / (2 * last)
    from_ed, from_es = {0: y[0]}, {last: y[last]}
    for t in range(last):
        from_ed[t + 1] = warp(from_ed[t], forward[t])
        from_es[last - t - 1] = warp(from_es[last - t], backward[last - t - 1])
    sgs = zero
    for t in range(1, last):
        sgs = sgs + (2 - dice(from_ed[t], p[t]) - dice(from_es[t], p[t])) / (2 * (frames - 2))
    ots = (2 - dice(from_ed[last], y[last]) - dice(from_es[0], y[0])) / 2
    total = sga + config.ota * ota + config.sgs * sgs + config.ots * ots
    return {"loss": total, "sga": sga, "ota": ota, "sgs": sgs, "ots": ots}
