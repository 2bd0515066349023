"""Takes the checks of `torch.linalg` out of the chain of tokens that orders ops with side effects."""

from __future__ import annotations

import torch
from torch._guards import detect_fake_mode
from torch.fx import Graph

from stepwell.frontends.torch.nodes import insert, replace, value

aten = torch.ops.aten


def drop_tokens(graph: Graph) -> None:
    """`with_effects(token, _linalg_check_errors, info, name)` becomes an assertion that `info` is all zeros."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.higher_order.with_effects):
        token, op, *operands = node.args
        if op is aten._linalg_check_errors.default:
            info, name = operands[:2]
            with detect_fake_mode([value(info)]):
                failures = insert(node, aten.sum.default, insert(node, aten.ne.Scalar, info, 0))
                message = f"{name} failed: the matrix is singular, not positive-definite or too ill-conditioned"
                insert(node, aten._assert_async.msg, insert(node, aten.eq.Scalar, failures, 0), message)
            for user in list(node.users):
                replace(user, token if user.args[1] == 0 else None)
                graph.erase_node(user)
            graph.erase_node(node)
