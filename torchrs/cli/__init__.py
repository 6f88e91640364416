"""The command line: argument parsing and printing. Commands import their work only when they run."""

import atexit
import gc
import logging
import os
import pkgutil
import signal
import sys
import warnings
from collections import Counter
from importlib import import_module
from typing import Any

import click

from torchrs import OTHER_SPELLINGS, __version__
from torchrs.core.errors import TorchrsError


class _Commands(click.Group):
    """Every module of this package that defines a command of its own name."""

    def list_commands(self, context: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if self.get_command(context, module.name)]

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        name = OTHER_SPELLINGS.get(name, name)
        if name not in {module.name for module in pkgutil.iter_modules(__path__)}:
            return None
        return getattr(import_module(f"{__name__}.{name}"), name, None)

    def parse_args(self, context: click.Context, words: list[str]) -> list[str]:
        context.meta["words"] = ["torchrs", *words]
        return super().parse_args(context, words)

    def resolve_command(
        self, context: click.Context, words: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, own_words = super().resolve_command(context, words)
        if command is not None and not context.resilient_parsing:
            _refuse_repeats(click.Context(command, context, name, resilient_parsing=True), own_words)
        return name, command, own_words

    def invoke(self, context: click.Context) -> Any:
        log = logging.getLogger("torchrs")
        handler = _Notes()
        log.addHandler(handler)
        level = log.level
        log.setLevel(logging.INFO)
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: log.warning(f"Warning: {message}")
                return super().invoke(context)
        except BrokenPipeError:
            raise
        except (TorchrsError, OSError) as error:
            raise click.ClickException(
                _in_options(str(error), self.get_command(context, context.invoked_subcommand or ""))
            ) from error
        finally:
            log.removeHandler(handler)
            log.setLevel(level)


def _refuse_repeats(context: click.Context, words: list[str]) -> None:
    """Of an option that is given twice and is not repeatable, click would keep only the last value."""
    _, _, given = context.command.make_parser(context).parse_args(list(words))
    for option, count in Counter(given).items():
        if count == 1 or not isinstance(option, click.Option) or option.multiple:
            continue
        if option.is_flag and not option.secondary_opts:
            continue
        spelling = " or ".join([max(option.opts, key=len), *option.secondary_opts])
        message = f"{spelling} is given {count} times. Give it once."
        if option.name == "labels" and any(other.name == "also" for other in context.command.params):
            message += " To train on further labels, add --also IMAGES LABELS."
        raise click.UsageError(message, context)


def _in_options(message: str, command: click.Command | None) -> str:
    """A message in which each keyword, written as `name`, is spelt as the command's option."""
    for option in command.params if command else ():
        if isinstance(option, click.Option):
            message = message.replace(f"`{option.name}`", max(option.opts, key=len))
    return message


class _Notes(logging.Handler):
    """Write to whatever stderr is at the time, which puts notes above a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="torchrs")
def commands() -> None:
    """Turn satellite and aerial images into land-cover maps and building footprints."""


def _wait_politely() -> None:
    """Make idle threads sleep after microseconds. By default they spin for milliseconds, and starve other runs.

    The libraries read these settings once, as they load, so only the command line can choose them.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
        os.environ.setdefault("KMP_BLOCKTIME", "0")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")


def _skip_last_collection() -> None:
    # Triton, which a GPU and transformers import, would print every object of its own that is left as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    _wait_politely()
    # A scheduler's SIGTERM then unwinds like Ctrl-C, and takes temporary files with it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The libraries make a million objects that last. Searching them for cycles, also on exit, takes half a second.
    gc.set_threshold(1_000_000)
    atexit.register(_skip_last_collection)
    commands(prog_name="torchrs")
