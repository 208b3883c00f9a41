"""`unbraid train ...`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import require_extra
from ..files import check_outputs
from .codec import Assignment, BackboneFolder, Device
from .common import Force, OutputDirectory, Root, print_to_stderr

app = typer.Typer(no_args_is_help=True, help="Fit a model on your own speech.")

Corpus = Annotated[Path, typer.Argument(help="A folder of recordings, or a manifest.")]
Steps = Annotated[int | None, typer.Option(help="Steps in all; raise it to extend a run.")]
Seed = Annotated[int | None, typer.Option(help="Fixes every random choice.")]
SettingsFile = Annotated[
    Path | None, typer.Option("--settings", help="A TOML file of changes to the preset.")
]
ValidationCorpus = Annotated[
    Path | None, typer.Option(help="A corpus to score on, instead of a few held-out files.")
]
TrainingDevice = Annotated[str, typer.Option(help="auto, cpu or cuda.")]
Afresh = Annotated[
    bool, typer.Option("--force", "-f", help="Start afresh, replacing the folder's run or model.")
]


def drop_unset_options(**options: Any) -> dict[str, Any]:
    """Return the `options` that are not None, which are those that override a preset."""
    return {name: value for name, value in options.items() if value is not None}


@app.command()
def codebooks(
    corpus: Corpus,
    output: OutputDirectory,
    preset: Annotated[str, typer.Option(help="default, tiny or paper.")] = "default",
    hours: Annotated[
        float | None, typer.Option(help="The maximum duration of speech to use.")
    ] = None,
    levels: Annotated[int | None, typer.Option(help="Codebooks to fit.")] = None,
    nodes: Annotated[int | None, typer.Option(help="Frames in each level's graph.")] = None,
    neighbours: Annotated[int | None, typer.Option(help="Nearest neighbours of each node.")] = None,
    threshold: Annotated[
        float | None, typer.Option(help="Instead of neighbours, join cosines above this.")
    ] = None,
    minimiser: Annotated[
        str | None, typer.Option(help="partition, or hierarchical (the paper's Algorithm 1).")
    ] = None,
    block_size: Annotated[
        int | None, typer.Option(help="The subset size of Algorithm 1.", show_default="1024")
    ] = None,
    start: Annotated[str | None, typer.Option(help="entropy, or k-means as a baseline.")] = None,
    codewords: Annotated[
        int | None, typer.Option(help="Size of k-means codebooks; by default that of entropy's.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Lloyd steps at each level.")] = None,
    vclub: Annotated[float | None, typer.Option(help="Weight of the disentangling step.")] = None,
    assignment: Assignment = None,
    keep_graphs: Annotated[
        bool, typer.Option("--keep-graphs", help="Store the graphs, for either assignment.")
    ] = False,
    seed: Seed = None,
    root: Root = None,
    backbone: BackboneFolder = None,
    device: Device = "cpu",
    force: Force = False,
) -> None:
    """Fit codebooks, with sizes found by structural entropy. Options change the preset."""
    from ..codec.model import FILES
    from ..corpus import read_corpus

    check_outputs([output / name for name in FILES], force=force)
    entries = list(read_corpus(corpus, root=root))
    with require_extra("codec"):
        from ..codec import training

    options = {
        "hours": hours,
        "levels": levels,
        "nodes": nodes,
        "neighbours": neighbours,
        "threshold": threshold,
        "minimiser": minimiser,
        "block_size": block_size,
        "start": start,
        "codewords": codewords,
        "steps": steps,
        "vclub": vclub,
        "assignment": assignment,
        "keep_graphs": keep_graphs,
        "seed": seed,
    }
    settings = training.preset(preset, **drop_unset_options(**options))
    model = training.train_codebooks(entries, settings, backbone=backbone, device=device)
    model.save(output, force=force)
    print_to_stderr(f"Vocabulary sizes: {list(model.vocabulary_sizes)}")
    typer.echo(output)


@app.command()
def codec(
    corpus: Corpus,
    output: OutputDirectory,
    preset: Annotated[str, typer.Option(help="tiny for a laptop, or base for GPUs.")] = "tiny",
    steps: Steps = None,
    settings: SettingsFile = None,
    parent: Annotated[
        str | None, typer.Option("--from", help="Fine-tune this: default, a folder or a hub name.")
    ] = None,
    tune: Annotated[
        list[str] | None,
        typer.Option(help="Only this part: encoder, codebooks, decoder or a pattern. Repeatable."),
    ] = None,
    assignment: Assignment = None,
    validation: ValidationCorpus = None,
    seed: Seed = None,
    root: Root = None,
    backbone: BackboneFolder = None,
    device: TrainingDevice = "auto",
    force: Afresh = False,
) -> None:
    """Train a codec's network and codebooks. Repeat the command to resume a stopped run."""
    from ..codec.model import CONFIG_FILE, Model
    from ..corpus import read_corpus

    check_outputs([output / CONFIG_FILE], [Path(parent, CONFIG_FILE)] if parent else [], force=True)
    entries = list(read_corpus(corpus, root=root))
    model = None if parent is None else Model.load(None if parent == "default" else parent)
    with require_extra("train"):
        from ..codec import gan

    options = drop_unset_options(steps=steps, seed=seed, tune=tune or None)
    options["codebooks"] = drop_unset_options(assignment=assignment)
    gan.train_codec(
        entries,
        gan.preset(preset, settings, parent=model, **options),
        output,
        parent=model,
        validation=read_corpus(validation, root=root) if validation else None,
        backbone=backbone,
        device=device,
        force=force,
        say=print_to_stderr,
    )
    typer.echo(output)
