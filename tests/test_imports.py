"""No module imports itself through others."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join((*above, *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(
        ".__init__"
    ): path
    for folder, above in {"interp": (), "hooks": ("interp",), "kernels": ("interp",)}.items()
    for path in (ROOT / folder).rglob("*.py")
}


def imported(node):
    """The modules that it may load, inside functions too. Imports for annotations load none."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        names = (f"{node.module}.{alias.name}" for alias in node.names)
        yield from (name if name in FILES else node.module for name in names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


def test_imports_form_no_circle():
    graph = {name: {*imported(ast.parse(path.read_bytes()))} for name, path in FILES.items()}
    order = list(TopologicalSorter(graph).static_order())  # Its CycleError names a circle.
    assert order.index("interp.kernels.tap") < order.index("interp.loading")
