"""What Sphinx cannot check of the manual. scripts/docs checks the rest."""

import re


def test_the_readme_lists_every_page(pytestconfig):
    root = pytestconfig.rootpath
    table = (root / "README.rst").read_text().partition("\nDocumentation\n")[2]
    pages = {page.stem for page in root.glob("docs/*.rst")} - {"index"}
    assert set(re.findall(r"<docs/(\w+)\.rst>`_", table.partition("=\n\n")[0])) == pages
