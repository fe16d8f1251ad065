"""Nothing that is typed on a command line is dropped."""

import pytest
import typer

from flesim.cli import build_app
from flesim.stream.errors import BadInput

ROOT = typer.main.get_command(build_app())


def commands(group=ROOT, words=()):
    for name, command in group.commands.items():
        yield from commands(command, (*words, name)) if hasattr(command, "commands") else [((*words, name), command)]


def parse(*words):
    ROOT.make_context("flesim", list(words))


def test_every_option_of_every_command_is_refused_twice_unless_it_repeats():
    refused = set()
    for words, command in commands():
        for option in (option for option in command.params if option.param_type_name == "option"):
            flag = option.opts[0]
            twice = [flag, flag] if option.is_flag else [flag, "a=1", f"{flag}=b=2"]
            if option.multiple:
                parse(*words, *twice)
                continue
            with pytest.raises(BadInput, match=f"{flag} is given 2 times"):
                parse(*words, *twice)
            refused.add((*words, flag))
    assert {("scan", "--model"), ("run", "--rate"), ("pid", "train", "--seed")} <= refused


def test_a_value_that_looks_like_an_option_is_no_repeat():
    parse("submit", "--sbatch", "--nodes=2", "--nodes", "2")


@pytest.mark.parametrize("command", [["run"], ["find", "t.parquet"], ["pid", "train", "data"]])
@pytest.mark.parametrize("later", ["field.scale = 2", "field={tesla=1}"])
def test_a_setting_that_would_undo_an_earlier_one_is_refused(command, later):
    with pytest.raises(BadInput, match=r"would undo --set field\.scale=1"):
        parse(*command, "--set", "field.scale=1", "--set", "seed=3", "--set", later)


def test_a_setting_may_be_repeated_or_refined():
    parse("run", "--set", "seed=1", "--set", "seed = 1", "--set", "lines.a={}", "--set", "lines.a.prescale=2")
