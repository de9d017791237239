"""The site: python -m sphinx -W docs OUT"""

import tta_plugins

project, release = "tta_plugins", tta_plugins.__version__
html_theme, html_title, html_show_copyright = "furo", f"{project} {release}", False
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3  # so that links to headings are the same here and in the Markdown

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings say what each argument is
autodoc_inherit_docstrings = False
default_role = "literal"  # docstrings mark code with single backquotes
