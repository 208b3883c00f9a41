"""SECodec's disentangling step: lower the vCLUB bound (Cheng et al., 2020) between clusters.

The bound needs paired samples, and the paper names none. Here each node x is paired with y, its
nearest node in another cluster. Each cluster is then translated to lower the bound on I(x; y).
"""

import torch
from torch import Tensor

STEP_COUNT = 40
STEP_SIZE = 0.02  # in standard deviations of the nodes


def compute_disentangling_shifts(nodes: Tensor, labels: Tensor, weight: float) -> Tensor:
    """Return the shifts (clusters, width) that minimise weight · vCLUB + their mean square."""
    scale = nodes.std()
    nodes = nodes / scale
    shifts = nodes.new_zeros((int(labels.max()) + 1, nodes.shape[1]))
    if len(shifts) == 1:
        return shifts
    pair_indices = find_nearest_in_other_cluster(nodes, labels)
    optimizer = torch.optim.Adam([shifts.requires_grad_()], STEP_SIZE)
    with torch.enable_grad():
        for _ in range(STEP_COUNT):
            node_shifts = shifts[labels]
            shifted_nodes = nodes + node_shifts
            loss = (
                weight * compute_vclub(shifted_nodes, shifted_nodes[pair_indices])
                + node_shifts.square().sum(1).mean()
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return shifts.detach() * scale


def find_nearest_in_other_cluster(nodes: Tensor, labels: Tensor) -> Tensor:
    """Return each node's nearest node among those with another label."""
    return torch.cat(
        [
            torch.cdist(part, nodes)
            .masked_fill_(chunk_labels[:, None] == labels, torch.inf)
            .min(1)
            .indices
            for part, chunk_labels in zip(nodes.split(256), labels.split(256), strict=True)
        ]
    )


def compute_vclub(x: Tensor, y: Tensor) -> Tensor:
    """Return mean_m mean_k [log q(y_m | x_m) − log q(y_k | x_m)], in nats.

    q is the maximum-likelihood diagonal Gaussian whose mean is affine in x. It gets no gradient.
    """
    x, y = x - x.mean(0), y - y.mean(0)
    with torch.no_grad():
        gram = x.T @ x
        ridge = 1e-6 * gram.diagonal().mean() * torch.eye(len(gram), device=x.device)
        regression = torch.linalg.solve(gram + ridge, x.T @ y)
        variance = (y - x @ regression).square().mean(0) + 1e-6
    # With y centred, the squares cancel between the two terms and only the cross term is left.
    return ((x @ regression) * y / variance).sum(1).mean()
