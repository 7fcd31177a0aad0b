import ast

from support import ROOT

# Each may import only itself and those before it. The reference kernels import nothing of ours.
LAYERS = [
    "platforms",
    "kernels",
    "ptx",
    "gpu",
    "findings",
    "perf",
    "runtime",
    "frontends",
    "serving",
    "exercises",
    "views",
    "grader",
    "cli",
]


def layer_of(module):
    package, _, rest = module.partition(".")
    return "grader" if package == "warplab_grader" else rest.partition(".")[0] if package == "warplab" else ""


def test_imports_point_one_way():
    upward = []
    for root in (ROOT / "lib", ROOT / "autograder"):
        for path in root.rglob("*.py"):
            own = layer_of(".".join(path.relative_to(root).with_suffix("").parts))
            for node in ast.walk(ast.parse(path.read_text())):
                names = [node.module] if isinstance(node, ast.ImportFrom) else []
                names += [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
                used = [layer for layer in map(layer_of, names) if layer and own in LAYERS]
                upward += [(path.name, layer) for layer in used if LAYERS.index(layer) > LAYERS.index(own)]
    assert upward == []
