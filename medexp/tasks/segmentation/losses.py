"""The paper's loss: focal (its equation 4, after Lin et al. 2017) plus IoU. With two classes it is the binary form."""

import torch

from medexp.tasks.segmentation.config import Loss


def focal_iou(outputs: list[torch.Tensor], labels: torch.Tensor, config: Loss) -> dict[str, torch.Tensor]:
    """The mean over `outputs`, which are logits (batch, classes, height, width), and the soft IoU of the first.

    IoU is over the whole batch, and averaged over the classes but the background. That of one empty slice would be
    0 for any prediction but a perfect one, and so teach nothing.
    """
    classes = torch.arange(1, outputs[0].shape[1], device=labels.device).view(1, -1, 1, 1)
    labels = labels.long().unsqueeze(1)
    truth = (labels == classes).float()
    true = truth.sum((0, 2, 3))
    losses, ious = [], []
    for logits in outputs:
        log_p = logits.float().log_softmax(1)
        log_right = log_p.gather(1, labels)
        # The floor keeps the gradient finite for a gamma below 1.
        focal = -((1 - log_right.exp()).clamp_min(1e-12) ** config.focal_gamma * log_right).mean()
        p = log_p[:, 1:].exp()
        shared = (p * truth).sum((0, 2, 3))
        ious.append(((shared + 1) / (p.sum((0, 2, 3)) + true - shared + 1)).mean())
        losses.append(focal + config.iou_weight * (1 - ious[-1]))
    return {"loss": torch.stack(losses).mean(), "soft_iou": ious[0]}
