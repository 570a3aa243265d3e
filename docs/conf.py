"""Sphinx's settings for `make docs`.

The source folder is the repository's root, so a relative link means the same in the site as on GitHub. A link
to a file that is not a page, such as a notebook, becomes a download.
"""

from pathlib import Path

from sphinx.application import Sphinx

project = html_title = "Fusion Workbench"
root_doc = "docs/index"
include_patterns = ["docs/**", "README.md", "CHANGELOG.md", "notebooks/README.md", "binder/README.md"]
exclude_patterns = [".*", "**/.*", "build", "tests", "widgets", "workbench", "docs/navigation.rst"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 6
smartquotes = False
highlight_language = "text"
suppress_warnings = ["misc.highlighting_failure"]  # pasted reproducers are often fragments

default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_show_copyright = html_show_sphinx = html_copy_source = False
html_static_path = ["theme"]
html_css_files = ["manual.css"]


def add_navigation(_: Sphinx, page: str, source: list[str]) -> None:
    """The navigation has a file of its own, so that the home page stays plain Markdown."""
    if page == root_doc:
        navigation = Path(__file__).with_name("navigation.rst").read_text("utf-8")
        source[0] += f"\n\n```{{eval-rst}}\n{navigation}```\n"


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
