"""From a request to a finished model: what `flesim train` does."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from flesim.config import assembled, changed
from flesim.consumers.cbm.features import feature_names
from flesim.consumers.cbm.settings import CUTS, Cuts
from flesim.consumers.inference.model import Model
from flesim.stream.data.candidates import Candidates
from flesim.stream.data.channels import CHANNELS
from flesim.stream.errors import BadInput
from flesim.stream.io.column_map import ColumnMap
from flesim.stream.io.formats import file_and_tree
from flesim.stream.settings import Section
from flesim.training.cbm import blind, identifier, paper, rare
from flesim.training.cbm.blind import COLLISIONS, Beam, mixed_beams, simulated_dataset, table_dataset
from flesim.training.cbm.simulated import cbm_settings, with_features
from flesim.training.cbm.table import cuts_of, read_candidates
from flesim.training.recipes import Recipe
from flesim.training.trainer import train_with_progress

RECIPES = ("default", "bdt", "paper", "cbm_pid", "rare")
TABLE_SUFFIXES = (".parquet", ".pq", ".csv", ".gz", ".bz2", ".xz", ".zst", ".root")
NO_FEATURES = ("truth", "event", "standard", "score", "accepted", "track_pos", "track_neg")


class _TableSettings(Section):
    columns: ColumnMap = Field(default={})


@dataclass(frozen=True)
class TrainingRequest:
    source: str | None = None
    """A candidates table, a TOML file or a preset. None gives what the shipped model was trained on."""
    recipe: str = "default"
    collisions: int | None = None
    seed: int = 1
    overrides: Sequence[str] = ()
    channel: str = "lambda"
    features: Sequence[str] = ()
    label: str = "truth"
    trials: int = 0
    keep: float = blind.KEEP

    @property
    def table(self) -> Path | None:
        path = Path(self.source or "")
        return path if file_and_tree(path)[0].suffix.lower() in TABLE_SUFFIXES else None

    def command(self) -> list[str]:
        """The words of the command that asks for this, less its --out."""
        words = ["flesim", "train", *([self.source] if self.source else []), "--recipe", self.recipe]
        flags = {
            "collisions": "--events",
            "channel": "--channel",
            "label": "--label",
            "trials": "--search",
            "keep": "--keep",
        }
        for name, flag in flags.items():
            if getattr(self, name) != getattr(TrainingRequest, name):
                words += [flag, str(getattr(self, name))]
        if self.features:
            words += ["--features", ",".join(self.features)]
        return [*words, *(word for text in self.overrides for word in ("--set", text)), "--seed", str(self.seed)]


def train_model(request: TrainingRequest) -> Model:
    _check(request)
    if request.recipe == "cbm_pid":
        settings = cbm_settings(request.source, request.overrides)
        return identifier.train_identifier(settings, request.collisions or identifier.COLLISIONS, request.seed)
    if request.recipe == "rare":
        settings = cbm_settings(request.source, request.overrides)
        return rare.train_rare(settings, request.channel, request.collisions, request.seed)
    candidates = None
    if request.table:
        columns = assembled(_TableSettings, request.overrides, None).columns
        candidates = read_candidates(request.table, request.label, request.channel, columns)
    features = _features(request, candidates)
    if request.recipe == "paper":
        return _paper(request, candidates, features)

    if candidates is not None:
        dataset = table_dataset(candidates, Path(str(request.source)).name, features, request.seed, request.channel)
    else:
        beams = (
            [Beam(Path(request.source).stem, cbm_settings(request.source, request.overrides))]
            if request.source
            else mixed_beams(request.overrides)
        )
        collisions = request.collisions or COLLISIONS
        dataset = simulated_dataset(beams, collisions, features, request.seed, request.channel)
    return train_blind(dataset, _recipe(request, dataset), request.seed, request.keep)


def train_blind(dataset: blind.Dataset, recipe: Recipe, seed: int, keep: float = blind.KEEP) -> Model:
    trained = train_with_progress(
        "the model", recipe, dataset.training, dataset.validation, seed=seed, metric=dataset.metric
    )
    return dataset.finish(trained.model, keep)


def _recipe(request: TrainingRequest, dataset: blind.Dataset) -> Recipe:
    if request.trials:
        from flesim.training.cbm.tuning import search

        kinds = ("bdt",) if request.recipe == "bdt" else ("mlp", "bdt")
        recipe = search(dataset, request.trials, request.seed, kinds).winner.recipe
    else:
        recipe = blind.for_features(blind.BDT if request.recipe == "bdt" else blind.DEFAULT, dataset.training.features)
    return blind.for_size(recipe, len(dataset.training))


def _paper(request: TrainingRequest, candidates: Candidates | None, features: Sequence[str]) -> Model:
    if candidates is None:
        settings = cbm_settings(request.source or "central", request.overrides)
        if not request.source and "level" not in settings.model_fields_set:
            settings = changed(settings, {"level": "digis"})
        size = None if request.collisions else paper.CANDIDATES
        samples = paper.simulated_samples(settings, request.seed, size, request.collisions)
        cuts: Cuts | None = CUTS[settings.finder.cuts]
    else:
        samples = paper.as_samples(with_features(candidates), features).balanced(request.seed, paper.CANDIDATES)
        cuts = cuts_of(candidates)
    return paper.train_paper(samples, request.seed).model.with_card(cuts=cuts and cuts._asdict())


def _features(request: TrainingRequest, candidates: Candidates | None) -> Sequence[str]:
    """Those named, or the recipe's own. Of a mass-blind recipe's, a table need only have some."""
    names = feature_names(request.channel) if candidates is None else with_features(candidates, request.channel)
    available = [name for name in names if name not in NO_FEATURES and not name.startswith("mc_")]
    wanted = request.features or (paper.FEATURES if request.recipe == "paper" else blind.FEATURES)
    present = [name for name in dict.fromkeys(wanted) if name in available]
    missing = [name for name in wanted if name not in available]
    if missing and (request.features or request.recipe == "paper" or not present):
        raise BadInput(f"there is no feature {', '.join(missing)}. There are: {', '.join(sorted(available))}")
    return present


def _check(request: TrainingRequest) -> None:
    v0s = [name for name, channel in CHANNELS.items() if channel.v0 is None]
    if request.recipe not in RECIPES:
        raise BadInput(f"--recipe is one of {', '.join(RECIPES)}, not {request.recipe!r}")
    if request.channel not in v0s and request.recipe != "rare":
        raise BadInput(f"--channel is one of {', '.join(v0s)}, not {request.channel!r}")
    if not 0 < request.keep <= 2:
        raise BadInput("--keep is a share of the standard cuts' signal, such as 0.99")
    if request.table and (request.collisions or request.recipe in ("cbm_pid", "rare")):
        raise BadInput("--events and the recipes cbm_pid and rare are for the simulation, not for a table")
    if request.recipe not in ("default", "bdt") and (request.features or request.trials or request.keep != blind.KEEP):
        raise BadInput(f"the recipe {request.recipe} is fixed: it takes no --features, --search or --keep")
    if request.recipe in ("paper", "cbm_pid") and request.channel != "lambda":
        raise BadInput(f"the recipe {request.recipe} takes no --channel")
