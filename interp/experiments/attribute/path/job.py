"""Path patching: what a part's output does through one input of a later part, and no other way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from interp.common.heads import HeadLayout, Part, depth
from interp.common.limits import MAX_PATHS
from interp.errors import InterpError
from interp.experiments.attribute.donors.job import Donors
from interp.experiments.attribute.options import Method, Role
from interp.experiments.attribute.patch.job import aligned_values, role_mask
from interp.experiments.attribute.path.names import (
    HEAD_INPUTS,
    LOGITS,
    Receiver,
    parse_part,
    parse_receivers,
    path_name,
    receivers_of,
)
from interp.experiments.attribute.path.result import PathPatching
from interp.hooks.analyses.frozen import Frozen
from interp.hooks.analyses.parts import all_parts, masks_of, site_of
from interp.hooks.edits.base import Intervention
from interp.hooks.edits.gates import gates_of
from interp.hooks.edits.interventions import Write
from interp.hooks.model.hooked import HookedModel
from interp.results.base import CLEAN
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.tasks.prompts import Prompts, require_facts

# For each sender, its receivers.
Paths = Mapping[Part, Sequence[Receiver]]


def patch_paths(evaluator: LocalEvaluator, layout: HeadLayout, options: Method) -> Job:
    model, donors = evaluator.model, Donors(evaluator, options)
    senders = [*map(parse_part, options.senders or ())] or all_parts(model, layout)
    receivers = [each for name in options.receivers or () for each in parse_receivers(name)]
    if options.senders and not receivers:
        receivers = [each for part in all_parts(model, layout) for each in receivers_of(part)]
    if not options.receivers:
        receivers.append(Receiver(None, LOGITS))
    paths = paths_between(model, layout, senders, receivers)
    # A gate matters only where its window closes, which the final position seldom does.
    at = options.at or ("all" if any(each.input == "gate" for each in receivers) else "final")
    if at not in ("final", "all"):
        require_facts(evaluator.task)

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in evaluator.batches(examples, watched=at != "final"):
            yield path_rows(evaluator, layout, paths, prompts, donors.of(prompts), at)

    settings = {"at": at, "unit": layout.unit, **donors.describe()}
    return evaluator.job(
        PathPatching,
        [CLEAN, *conditions_of(paths)],
        rows,
        settings,
        path_passes(evaluator, paths, at),
    )


def paths_between(
    model: HookedModel, layout: HeadLayout, senders: Sequence[Part], receivers: Sequence[Receiver]
) -> Paths:
    masks_of(
        model, layout, [*senders, *(x.part for x in receivers if x.part is not None)]
    )  # Or refuse.
    for part in (x.part for x in receivers if x.part is not None and x.input == "gate"):
        writers = part.layer, model.geometry[part.layer].entries_from
        if all(gate.layer not in writers for gate in gates_of(model)):
            raise InterpError(f"{part} reads no gated entries, so it has no gate")
    paths = {
        sender: [
            x for x in dict.fromkeys(receivers) if x.part is None or depth(x.part) > depth(sender)
        ]
        for sender in sorted(dict.fromkeys(senders), key=depth)
    }
    if not (count := sum(map(len, paths.values()))):
        raise InterpError("no sender comes before a receiver, so there is no path")
    if count > MAX_PATHS:
        raise InterpError(f"these are {count:,} paths, and the limit is {MAX_PATHS:,}: name fewer")
    return {sender: ends for sender, ends in paths.items() if ends}


def conditions_of(paths: Paths) -> list[str]:
    """Each sender by itself is patched along all its paths, as the whole that they are part of."""
    return [
        name for x, ends in paths.items() for name in (str(x), *(path_name(x, end) for end in ends))
    ]


def path_passes(evaluator: LocalEvaluator, paths: Paths, at: Role) -> float:
    ends = [end for each in paths.values() for end in each]
    layers = [end.part.layer for end in ends if end.part is not None]
    layers += [sender.layer for sender in paths] * (1 + len({end.input for end in ends}))
    return 1 + evaluator.passes(layers, 1 if at == "final" else None)


def path_rows(
    evaluator: LocalEvaluator,
    layout: HeadLayout,
    paths: Paths,
    prompts: Prompts,
    donors: Prompts,
    at: Role,
) -> pd.DataFrame:
    """A frozen pass gives what each receiver would write. That is then patched into a free one."""
    model, final = evaluator.model, at == "final"
    if not np.array_equal(
        prompts.gold, donors.gold
    ):  # The rival that counts is the donor's answer.
        prompts = replace(prompts, rivals=donors.gold[:, None])
    donated = aligned_values(evaluator, [*{*map(site_of, paths)}], prompts, donors, final)
    by_input = _by_input(paths)
    frozen = Frozen(
        model, torch.from_numpy(prompts.tokens), final, by_input, how=evaluator.how(prompts)
    )
    reach, reads = 1 if final else None, {}
    variants: dict[str, list[Intervention]] = {}
    for sender in paths:
        ((site, mask),) = masks_of(model, layout, [sender]).items()
        where = role_mask(model, site, donated[site], prompts, at)
        variants[str(sender)] = [Write({site: where & mask}, donated, reach)]

    read = evaluator.reader(prompts, frozen.prefill)
    for each, wanted in by_input.items():
        senders = list(wanted)
        sites = {
            LOGITS if end.part is None else site_of(end.part) for x in senders for end in wanted[x]
        }
        runs = frozen.run(
            [variants[str(x)] for x in senders],
            [*sites],
            each,
            elements=evaluator.budget.variant_elements,
        )
        for sender, seen in zip(senders, runs, strict=True):
            for end in wanted[sender]:
                if end.part is not None:
                    masks = masks_of(model, layout, [end.part])
                    variants[path_name(sender, end)] = [Write(masks, seen, reach)]
                else:
                    reads[path_name(sender, end)] = read(
                        prompts.gold[:, None], seen[LOGITS][None, :, None]
                    )
    rows = [evaluator.score(prompts, {CLEAN: (), **variants}, frozen.prefill)]
    if reads:
        rows.append(evaluator.rows_of(prompts, [*reads], torch.cat([*reads.values()])))
    return pd.concat(rows)


def _by_input(paths: Paths) -> dict[Any, dict[Part, list[Receiver]]]:
    """One frozen pass serves all receivers with the same input of a head, or with none."""
    grouped: dict[Any, dict[Part, list[Receiver]]] = {}
    for sender, ends in paths.items():
        for end in ends:
            through = end.input if end.input in HEAD_INPUTS else None
            grouped.setdefault(through, {}).setdefault(sender, []).append(end)
    return grouped
