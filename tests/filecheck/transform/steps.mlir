// RUN: stepwell opt %s --passes=transform-interpreter --split-input-file | filecheck %s

// CHECK: #[[REST:.*]] = affine_map<(d0) -> (-d0 + 10, 4)>
// CHECK-LABEL: func.func @tile
// CHECK: scf.for %[[I:.*]] = {{.*}} iter_args(%[[ROWS:.*]] = %arg2)
// CHECK: scf.for %[[J:.*]] = {{.*}} iter_args(%[[OUT:.*]] = %[[ROWS]])
// CHECK: %[[N:.*]] = affine.min #[[REST]](%[[J]])
// CHECK: %[[A:.*]] = tensor.extract_slice %arg0[%[[I]], 0] [2, 6] [1, 1]
// CHECK: %[[B:.*]] = tensor.extract_slice %arg1[0, %[[J]]] [6, %[[N]]] [1, 1]
// CHECK: %[[C:.*]] = tensor.extract_slice %[[OUT]][%[[I]], %[[J]]] [2, %[[N]]] [1, 1]
// CHECK: %[[R:.*]] = linalg.matmul ins(%[[A]], %[[B]] : tensor<2x6xf32>, tensor<6x?xf32>) outs(%[[C]] : tensor<2x?xf32>)
// CHECK: tensor.insert_slice %[[R]] into %[[OUT]][%[[I]], %[[J]]] [2, %[[N]]] [1, 1]
func.func @tile(%a: tensor<8x6xf32>, %b: tensor<6x10xf32>, %c: tensor<8x10xf32>) -> tensor<8x10xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<8x6xf32>, tensor<6x10xf32>) outs(%c : tensor<8x10xf32>) -> tensor<8x10xf32>
  return %r : tensor<8x10xf32>
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %op = transform.structured.match interface{LinalgOp} in %root : (!transform.any_op) -> !transform.any_op
    %tile, %loops:2 = transform.structured.tile_using_for %op tile_sizes [2, 4] : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op)
    transform.yield
  }
}

// -----

// CHECK-LABEL: func.func @there_and_back
// CHECK: linalg.matmul ins(%arg0, %arg1
func.func @there_and_back(%a: tensor<8x6xf32>, %b: tensor<6x10xf32>, %c: tensor<8x10xf32>) -> tensor<8x10xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<8x6xf32>, tensor<6x10xf32>) outs(%c : tensor<8x10xf32>) -> tensor<8x10xf32>
  return %r : tensor<8x10xf32>
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %op = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
    %generic = transform.structured.generalize %op : (!transform.any_op) -> !transform.op<"linalg.generic">
    %named = transform.structured.specialize %generic : (!transform.op<"linalg.generic">) -> !transform.any_op
    transform.yield
  }
}

// -----

// The pass sees only the function that the handle names.
// CHECK-LABEL: func.func private @untouched
// CHECK: linalg.matmul
// CHECK-LABEL: func.func @main
// CHECK: linalg.generic
func.func private @untouched(%a: tensor<8x6xf32>, %b: tensor<6x10xf32>, %c: tensor<8x10xf32>) -> tensor<8x10xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<8x6xf32>, tensor<6x10xf32>) outs(%c : tensor<8x10xf32>) -> tensor<8x10xf32>
  return %r : tensor<8x10xf32>
}
func.func @main(%a: tensor<8x6xf32>, %b: tensor<6x10xf32>, %c: tensor<8x10xf32>) -> tensor<8x10xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<8x6xf32>, tensor<6x10xf32>) outs(%c : tensor<8x10xf32>) -> tensor<8x10xf32>
  return %r : tensor<8x10xf32>
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %f = transform.structured.match ops{["func.func"]} attributes {sym_name = "main"} in %root : (!transform.any_op) -> !transform.any_op
    %g = transform.apply_registered_pass "linalg-generalize" to %f : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}
