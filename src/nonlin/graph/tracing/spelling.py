"""A recorded graph holds both what a formula means and how it was written.

Saved models know a formula by a digest of how it was written, so that part must be recorded in the same
way by every release. Where the meaning takes other operations, an `as_written` node holds the two.
"""

from nonlin.graph.nodes import Node, apply, rewrite, walk

_TESTS_NAN = "tests for NaN"


def as_written(meaning: Node, written: Node) -> Node:
    return apply("as_written", meaning, written)


def testing_for_nan(node: Node) -> Node:
    """The node, marked as one with which a formula deals with NaN itself."""
    return apply("as_written", node, node, value=_TESTS_NAN) if node.varies else node


def meaning_of(recorded: Node) -> Node:
    return rewrite([recorded], lambda node: node.args[0] if node.op == "as_written" else node)[0]


def spelling_of(recorded: Node) -> Node:
    return rewrite([recorded], lambda node: node.args[1] if node.op == "as_written" else node)[0]


def tests_for_nan(recorded: Node) -> bool:
    return any(node.op == "as_written" and node.value == _TESTS_NAN for node in walk([recorded]))
