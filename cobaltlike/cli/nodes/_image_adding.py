"""`images add`, `build` and `save`: make an image file here, then upload."""

import shutil
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import rich.progress
from rich.console import Console

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.client._connection import Connection
from cobaltlike.client._snapshot import save_image
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.imaging import debian
from cobaltlike.imaging.convert import convert
from cobaltlike.imaging.limits import MAX_SCRIPT, BadImage
from cobaltlike.imaging.packing import Progress
from cobaltlike.imaging.scratch import scratch_folder
from cobaltlike.imaging.upload import PATIENCE_S, TIMEOUT_S, upload
from cobaltlike.parsing.sizes import as_size


def add(parser: Parser, options: Namespace) -> None:
    with _preparation() as scratch:
        _add(parser, options.name, options.source, options.source, scratch)


def build(parser: Parser, options: Namespace) -> None:
    try:
        packages = debian.package_names(" ".join(options.packages))
    except ValueError as error:
        parser.error(str(error))
    script = _read_script(options.script) if options.script else None
    if options.output and (options.output.is_dir() or not options.output.parent.is_dir()):
        parser.error(f"--output: {options.output} is not a file in a folder that exists")
    with _preparation() as scratch:
        tarball = debian.build(scratch, packages, script)
        if options.output:
            try:
                shutil.copyfile(tarball, options.output)
            except OSError as error:
                raise Fault(f"{options.output}: {error.strerror}") from None
        _add(parser, options.name, str(tarball), "the new system", scratch)


def _read_script(path: Path) -> bytes:
    with path.open("rb") as file:
        script = file.read(MAX_SCRIPT + 1)
    if len(script) > MAX_SCRIPT:
        raise Fault(f"{path} is larger than the limit of {as_size(MAX_SCRIPT)}")
    return script


def save(parser: Parser, options: Namespace) -> None:
    with _cleaning_up_on_signals(), _progress_bar() as progress:
        label = save_image(
            options.jobid,
            options.node,
            options.name,
            shared=options.shared,
            progress=progress,
            warn=lambda warning: parser.warn(f"warning: {warning}"),
        )
    print(label)


@contextmanager
def _preparation() -> Iterator[Path]:
    """A scratch folder."""
    Connection("image-store").call("get_managed_images")  # Fail before the long work.
    with _cleaning_up_on_signals(), scratch_folder() as scratch:
        yield scratch


@contextmanager
def _cleaning_up_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP become exceptions, so that scratch files are removed."""
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _add(parser: Parser, name: str, source: str, shown: str, scratch: Path) -> None:
    try:
        with _progress_bar() as progress:
            image = convert(source, scratch, progress)
    except BadImage as refusal:
        raise Fault(f"{shown}: {refusal}") from None
    for warning in image.warnings:
        parser.warn(f"warning: {shown}: {warning}")
    store = Connection("image-store", patience_s=PATIENCE_S, timeout_s=TIMEOUT_S)
    try:
        with _progress_bar() as progress:
            added = upload(store.call, name, image, progress)
    except Unavailable as fault:
        raise Fault(f"{fault}; adding the same file again resumes the upload") from None
    print(added.label)


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    """One line on stderr, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    amount = rich.progress.TextColumn("{task.fields[amount]}")
    columns = (*rich.progress.Progress.get_default_columns(), amount)
    with rich.progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        tasks = dict[str, rich.progress.TaskID]()

        def show(step: str, done: int, total: int) -> None:
            if step not in tasks:
                while tasks:
                    bar.remove_task(tasks.popitem()[1])
                tasks[step] = bar.add_task(step, total=total or None, completed=done, amount="")
            size = as_size(done) if done else ""
            bar.update(tasks[step], total=total or None, completed=done, amount=size)

        yield show
