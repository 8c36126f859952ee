"""The direction of the package's imports, including those inside functions."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from os.path import commonprefix
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imports_between_siblings():
    """An import counts for the two files or folders at which the importer's path and the imported one part."""
    graph = defaultdict(set)
    for path in ROOT.glob("motley/**/*.py"):
        importer = list(path.relative_to(ROOT).with_suffix("").parts)
        for imported in names_imported(ast.parse(path.read_text())):
            if shared := len(commonprefix([importer, imported])):
                graph[".".join(importer[: shared + 1])].add(".".join(imported[: shared + 1]))
    return graph


def names_imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "relative imports cannot be checked"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_no_files_or_folders_import_each_other():
    order = list(TopologicalSorter(imports_between_siblings()).static_order())  # raises CycleError
    assert order.index("motley._losses") < order.index("motley._engines") < order.index("motley._trainer")


def test_neither_engine_imports_the_other():
    graph, engines = imports_between_siblings(), {"motley._engines.parallel", "motley._engines.shard"}
    for engine in engines:
        assert "motley._engines.base" in graph[engine]
        assert not graph[engine] & engines
