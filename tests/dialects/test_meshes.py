"""Replica groups that are written as axes of a mesh."""

import pytest

import stepwell
import stepwell.dialects
from stepwell import ir
from stepwell.dialects.stablehlo.collectives import replica_groups

INLINE = """#stablehlo.mesh<axes=[<name = "x", size = 2>, <name = "y", size = 2>],
    device_ids=dense<[3, 2, 1, 0]> : tensor<4xi64>>"""


def groups_of(mesh, axes):
    references = ", ".join(
        f'#stablehlo.axis_ref<name = "{axis[0]}"{f", sub_axis_info = {axis[1:]}" if axis[1:] else ""}>'
        for axis in axes.split()
    )
    module = ir.parse(f"""module {{
      sdy.mesh @mesh = <["x"=2, "u"=1, "y"=4]>
      func.func @main(%x: tensor<f32>) -> tensor<f32> {{
        %y = "stablehlo.collective_broadcast"(%x) {{
          replica_groups = #stablehlo.replica_group_mesh_axes<mesh = {mesh}, axes = [{references}]>
        }} : (tensor<f32>) -> tensor<f32>
        return %y : tensor<f32>
      }} }}""")
    ir.verify(module)
    return replica_groups(ir.parse(ir.to_text(module)).walk("stablehlo.collective_broadcast")[0])


@pytest.mark.parametrize(
    ("mesh", "axes", "groups"),
    [
        ("@mesh", "x", [[0, 4], [1, 5], [2, 6], [3, 7]]),
        ("@mesh", "y u", [[0, 1, 2, 3], [4, 5, 6, 7]]),
        ("@mesh", "y x", [[0, 4, 1, 5, 2, 6, 3, 7]]),
        ("@mesh", "", [[i] for i in range(8)]),
        ("@mesh", "y(1)2", [[0, 2], [1, 3], [4, 6], [5, 7]]),
        ("@mesh", "y(2)2 x", [[0, 4, 1, 5], [2, 6, 3, 7]]),
        (INLINE, "x", [[3, 1], [2, 0]]),
        ('#sdy.mesh<["x"=2], device_ids=[1, 0]>', "x", [[1, 0]]),
    ],
)
def test_groups(mesh, axes, groups):
    assert groups_of(mesh, axes) == groups


@pytest.mark.parametrize(
    ("mesh", "axes", "message"),
    [
        ("@other", "x", "not a mesh of this module"),
        ("@mesh", "z", "axes of the mesh"),
        ("@mesh", "x x", "do not overlap"),
        ("@mesh", "y y(1)2", "do not overlap"),
        ("@mesh", "y(1)3", "sub-axes that divide"),
        ("@mesh", "y(0)2", "sub-axes that divide"),
        ('#sdy.mesh<["x"=999999999]>', "x", "a mesh of at most"),
        ('#sdy.mesh<["x"=2], device_ids=[0]>', "x", "each device once"),
        ("3", "x", "must be a matrix of integers or"),
    ],
)
def test_bad_groups_are_refused(mesh, axes, message):
    with pytest.raises(stepwell.StepwellError, match=message):
        groups_of(mesh, axes)
