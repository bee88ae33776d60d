"""LeetCode's linked lists and trees, which its tests write as flat lists."""

from typing import Any

NODE_CLASSES = {
    "ListNode": "class ListNode:\n def __init__(self, val=0, next=None): self.val, self.next = val, next",
    "TreeNode": (
        "class TreeNode:\n"
        " def __init__(self, val=0, left=None, right=None): self.val, self.left, self.right = val, left, right"
    ),
}
MAX_NODES = 10**6


def _linked_list(kind: Any, values: list[Any]) -> Any:
    head = None
    for value in reversed(values):
        node = kind(value)
        node.next, head = head, node
    return head


def _tree(kind: Any, values: list[Any]) -> Any:
    nodes = [None if value is None else kind(value) for value in values]
    children = iter(nodes[1:])
    for node in nodes:
        if node is not None:
            node.left, node.right = next(children, None), next(children, None)
    return nodes[0] if nodes else None


def _built(value: Any, annotation: str, classes: dict[str, Any]) -> Any:
    name = next((name for name in NODE_CLASSES if name in annotation), None)
    if name is None or not isinstance(value, list):
        return value
    if annotation.lower().startswith("list["):
        return [_built(item, name, classes) for item in value]
    return (_linked_list if name == "ListNode" else _tree)(classes[name], value)


def _flattened(value: Any, annotation: str) -> Any:
    if not any(name in annotation for name in NODE_CLASSES):
        return value
    if isinstance(value, list):
        return [_flattened(item, annotation) for item in value]
    nodes = [value]
    for node in nodes:
        if node is not None and len(nodes) < MAX_NODES:
            nodes += [node.next] if "ListNode" in annotation else [node.left, node.right]
    while nodes and nodes[-1] is None:
        nodes.pop()
    return [None if node is None else node.val for node in nodes]


def call_with_nodes(function: Any, given: Any, annotations: dict[str, str], classes: dict[str, Any]) -> Any:
    """Calls with JSON arguments, by name or in order. Where the signature says so, lists become nodes and back."""
    if isinstance(given, dict):
        value = function(**{name: _built(item, annotations.get(name, ""), classes) for name, item in given.items()})
    else:
        kinds = iter([annotation for name, annotation in annotations.items() if name != "return"])
        value = function(*[_built(item, next(kinds, ""), classes) for item in given])
    return _flattened(value, annotations.get("return", ""))
