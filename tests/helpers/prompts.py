"""A model's needle suite, for what ``interp.make_prompts`` does not show."""

from interp.tasks.suites import build_suite


def needles(model, modulus=4, **options):
    """It has the calibration split, all the rivals and the filler."""
    card = {**model.cfg.suite, "modulus": modulus}
    return build_suite(model.tokenizer, model.cfg.d_vocab, card, **options)
