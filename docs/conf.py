"""Sphinx's settings. scripts/docs builds the manual and the man pages."""

import sys
from pathlib import Path

from cobaltlike import __version__

sys.path.insert(0, str(Path(__file__).with_name("_extensions")))

project = "cobaltlike"
version = release = __version__
extensions = ["command_pages", "file_links"]
highlight_language = "none"
smartquotes = False  # They would turn the -- of a flag into a dash.

html_theme = "furo"
html_title = f"cobaltlike {release}"
html_css_files = ["manual.css"]
html_static_path = ["manual.css"]
html_copy_source = False
html_show_copyright = False
html_use_index = False
