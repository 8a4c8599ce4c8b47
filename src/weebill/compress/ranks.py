"""Passes that rebuild layers from fewer parameters: at low rank, hashed, or Toeplitz-like."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor, nn

from weebill.compress import factorizations
from weebill.compress.data import Data
from weebill.compress.factorizations import Factorization, Scheme
from weebill.compress.result import Compressed, Network
from weebill.compress.sensitivity import sensitivities
from weebill.compress.structured import HashedLinear, StructuredLinear, ToeplitzLinear
from weebill.compress.work import Layer, Names, Unsuitable, Work, require_count, require_share
from weebill.errors import BudgetError, DataError
from weebill.nets.training import seeded

_HALVINGS = 40


def _suited(layer: Layer) -> Factorization:
    with suppress(Unsuitable):
        return factorizations.vertical_horizontal(layer)
    return factorizations.svd(layer)


SCHEMES: dict[str, Scheme] = {
    "auto": _suited,
    "svd": factorizations.svd,
    "vertical-horizontal": factorizations.vertical_horizontal,
    "shared-basis": factorizations.shared_basis,
    "biclustered": factorizations.biclustered,
}


def low_rank(
    network: Network, data: Data, keep: float, scheme: str = "auto", *, layers: Names = None
) -> Compressed:
    """Keep this share of the weights of the layers that suit the scheme.

    Each rank goes to the layer where it takes away the most loss for its weights.
    """
    require_share("keep", keep)
    if scheme not in SCHEMES:
        raise DataError(f"there is no scheme {scheme!r}: choose from {', '.join(SCHEMES)}")
    work = Work("low_rank", network, data, layers)
    chosen, factored = work.plain_layers(), {}
    for name, layer in chosen.items():
        with work.trying(name):
            factored[name] = SCHEMES[scheme](layer)
    fisher = sensitivities(work.module, factored, data)
    gains = {name: fisher[name].mean() * each.energies for name, each in factored.items()}
    sizes = {name: (factored[name].weights_a_rank, chosen[name].weight.numel()) for name in gains}
    for name, rank in _ranks(gains, sizes, keep).items():
        with work.trying(name):
            if rank * sizes[name][0] >= sizes[name][1]:
                raise Unsuitable("the rank that it needs would save nothing")
            _rebuild(work, chosen[name], partial(_at_rank, SCHEMES[scheme], rank))
    return work.retrained()


def _at_rank(scheme: Scheme, rank: int, layer: Layer) -> nn.Module:
    return scheme(layer).build(rank)


def _ranks(
    gains: dict[str, Tensor], sizes: dict[str, tuple[int, int]], keep: float
) -> dict[str, int]:
    """`sizes` has the weights of one rank, and of the layer as it is."""

    def at_price(price: float) -> tuple[dict[str, int], float]:
        ranks, kept = {}, 0
        for name, (each, whole) in sizes.items():
            rank = max(1, int((gains[name] > price * each).sum()))
            if float(gains[name][rank:].sum()) >= price * (whole - rank * each):
                rank = whole
            ranks[name], kept = rank, kept + min(rank * each, whole)
        return ranks, kept / max(1, sum(whole for _, whole in sizes.values()))

    low, high = -100.0, 100.0  # powers of two
    if (least := at_price(2**high)[1]) > keep:
        raise BudgetError(f"got keep={keep}, but even rank 1 keeps {least:.2g} of these weights")
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (low, middle) if at_price(2**middle)[1] <= keep else (middle, high)
    return at_price(2**high)[0]


def monochromatic(network: Network, data: Data, colours: int = 8) -> Compressed:
    """Let each filter of the first convolution see only one of a few colours."""
    require_count("colours", colours)
    work = Work("monochromatic", network, data)
    for name, layer in list(work.plain_layers().items())[:1]:
        with work.trying(name):
            _rebuild(work, layer, lambda old: factorizations.monochromatic_filters(old, colours))
    return work.retrained()


def hash_weights(network: Network, data: Data, keep: float, *, layers: Names = None) -> Compressed:
    """Dense layers with a bucket for this share of their weights. They learn anew."""
    require_share("keep", keep)

    def build(inputs: int, outputs: int, bias: bool) -> StructuredLinear:
        return HashedLinear(inputs, outputs, max(1, round(keep * inputs * outputs)), bias)

    return _structured(Work("hash_weights", network, data, layers), build)


def toeplitz(network: Network, data: Data, rank: int = 2, *, layers: Names = None) -> Compressed:
    """Dense layers as Toeplitz-like ones, of this displacement rank. They learn anew."""
    require_count("rank", rank)

    def build(inputs: int, outputs: int, bias: bool) -> StructuredLinear:
        if 2 * rank >= min(inputs, outputs):
            raise Unsuitable("that rank would save nothing")
        return ToeplitzLinear(inputs, outputs, rank, bias)

    return _structured(Work("toeplitz", network, data, layers), build)


def _structured(work: Work, build: Callable[[int, int, bool], StructuredLinear]) -> Compressed:
    if work.data.schedule is None:
        raise DataError("these layers start from random weights, so the data needs a schedule")

    def rebuilt(layer: Layer) -> nn.Module:
        if not isinstance(layer, nn.Linear):
            raise Unsuitable("it is no dense layer")
        return build(layer.in_features, layer.out_features, layer.bias is not None)

    with seeded(work.data.batches.seed):
        for name, layer in work.plain_layers().items():
            with work.trying(name):
                _rebuild(work, layer, rebuilt)
    return work.retrained()


@torch.no_grad()
def _rebuild(work: Work, layer: Layer, build: Callable[[Layer], nn.Module]) -> None:
    """Layers that were tied by their weight are tied by its factors."""
    changes: dict[nn.Module, nn.Module] = {old: build(old) for old in work.tied_to(layer)}
    first, *others = changes.values()
    for other in others:
        for name, parameter in first.named_parameters():
            owner, _, field = name.rpartition(".")
            if field != "bias":
                setattr(other.get_submodule(owner), field, parameter)
    work.replace(changes)
