"""The --config flag. It has a module of its own, because the settings are slow to import."""

from pathlib import Path

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.config.settings import DEFAULT_FILE


def add_config(parser: Parser) -> None:
    help = "the settings (%(default)s)"
    parser.add_argument("--config", metavar="FILE", type=Path, default=DEFAULT_FILE, help=help)
