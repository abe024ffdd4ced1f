"""`edgernn generate`."""

import click

import edgernn
from edgernn.cli import backend_for_a_few_calls, backend_option, device_option
from edgernn.terminal import printable

_FEW_STEPS = 2000  # onnxruntime takes so many in less time than compiling does


@click.command()
@click.argument("folder", metavar="DIR")
@click.argument("prompt")
@click.option("--steps", type=click.IntRange(0), default=50, show_default=True, help="How many tokens to write.")
@click.option("--temperature", default=1.0, show_default=True, help="0 always takes the likeliest token.")
@click.option("--top-k", type=click.IntRange(1), help="Sample only among so many of the likeliest tokens.")
@click.option("--seed", type=click.IntRange(0), help="The same seed gives the same text.")
@device_option
@backend_option
def generate(
    folder: str,
    prompt: str,
    steps: int,
    temperature: float,
    top_k: int | None,
    seed: int | None,
    device: str,
    backend: str,
) -> None:
    """Print what the language model in DIR writes after PROMPT."""
    model = edgernn.load(folder, device, backend=backend_for_a_few_calls(backend) if steps <= _FEW_STEPS else backend)
    text = model.generate(prompt, steps, temperature, top_k, seed)
    if model.tokenizer:
        tokens = model.tokenizer.tokens(prompt)
        if unknown := sum(token not in model.tokenizer.rules.vocabulary for token in tokens):
            click.echo(f"Note: {unknown} of the prompt's {len(tokens)} tokens are not in the vocabulary", err=True)
    click.echo("\n".join("\t".join(map(printable, line.split("\t"))) for line in text.split("\n")))
