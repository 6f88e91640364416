"""The winner and the softmax of each sample's few scores, in one pass."""

from torch import Tensor

from torchrs.core.arrays import is_planar
from torchrs.ops import body


def softmax(scores: Tensor, offsets: Tensor, lead: float | None) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Rank (samples, classes) scores plus (classes,) offsets, in the scores' dtype.

    NaN counts as -inf, and a sample whose sums are all -inf is ranked by the offsets alone.

    Returns:
        (samples,) the first class with the highest sum. With a `lead`, also the float32 softmax of the sums, and
        (samples,) whether another class comes within `lead` of the winner's share. The softmax of planar
        scores is planar.
    """
    dense = scores.T.contiguous().T if is_planar(scores) else scores.contiguous()
    return body(__name__, scores.device).softmax(dense, offsets.to(scores.dtype), lead)


def first_highest(scores: Tensor) -> Tensor:
    """The arg-max over the first axis of float32 or float64. On a CPU, PyTorch's own takes one sample at a time."""
    if scores.is_cuda:
        return scores.argmax(0)
    samples = scores.reshape(len(scores), scores[0].numel()).T
    winners, _, _ = softmax(samples, scores.new_zeros(len(scores)), None)
    return winners.view(scores.shape[1:])
