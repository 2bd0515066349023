// RUN: stepwell opt %s --passes=transform-interpreter --split-input-file | filecheck %s

// CHECK-DAG: #[[LHS:.*]] = affine_map<(d0, d1, d2) -> (d0, d2)>
// CHECK-DAG: #[[RHS:.*]] = affine_map<(d0, d1, d2) -> (d2, d1)>
// CHECK-LABEL: func.func @contraction
// CHECK: %[[A:.*]] = vector.transfer_read %arg0{{.*}} : tensor<8x6xf32>, vector<8x6xf32>
// CHECK: %[[B:.*]] = vector.transfer_read %arg1{{.*}} : tensor<6x10xf32>, vector<6x10xf32>
// CHECK: %[[C:.*]] = vector.transfer_read %arg2{{.*}} : tensor<8x10xf32>, vector<8x10xf32>
// CHECK: %[[R:.*]] = vector.contract {indexing_maps = [#[[LHS]], #[[RHS]], {{.*}}} %[[A]], %[[B]], %[[C]]
// CHECK: vector.transfer_write %[[R]], %arg2
func.func @contraction(%a: tensor<8x6xf32>, %b: tensor<6x10xf32>, %c: tensor<8x10xf32>) -> tensor<8x10xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<8x6xf32>, tensor<6x10xf32>) outs(%c : tensor<8x10xf32>) -> tensor<8x10xf32>
  return %r : tensor<8x10xf32>
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %op = transform.structured.match interface{LinalgOp} in %root : (!transform.any_op) -> !transform.any_op
    %f = transform.get_parent_op %op {isolated_from_above} : (!transform.any_op) -> !transform.any_op
    %g = transform.structured.vectorize_children_and_apply_patterns %f : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}

// -----

// CHECK-LABEL: func.func @masked
// CHECK: vector.transfer_read %arg0{{.*}} vector<8x16x6xf32>
// CHECK: %[[K:.*]] = vector.create_mask {{.*}} : vector<6x16xi1>
// CHECK: vector.mask %[[K]] { vector.transfer_read %arg1{{.*}} vector<8x16x6xf32> }
// CHECK: %[[OUT:.*]] = vector.create_mask {{.*}} : vector<8x16xi1>
// CHECK: arith.mulf {{.*}} : vector<8x16x6xf32>
// CHECK: vector.mask %{{.*}} { vector.multi_reduction <add>, {{.*}} [2] : vector<8x16x6xf32> to vector<8x16xf32> }
// CHECK: vector.mask %[[OUT]] { vector.transfer_write
func.func @masked(%a: tensor<8x6xf32>, %b: tensor<6x10xf32>, %c: tensor<8x10xf32>) -> tensor<8x10xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<8x6xf32>, tensor<6x10xf32>) outs(%c : tensor<8x10xf32>) -> tensor<8x10xf32>
  return %r : tensor<8x10xf32>
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %op = transform.structured.match interface{LinalgOp} in %root : (!transform.any_op) -> !transform.any_op
    transform.structured.vectorize %op vector_sizes [8, 16, 6] : !transform.any_op
    transform.yield
  }
}

// -----

// CHECK-LABEL: func.func @width_and_channels
// CHECK: %[[IN:.*]] = vector.transfer_read %arg0{{.*}} vector<1x8x3xi8>
// CHECK: %[[FILTER:.*]] = vector.transfer_read %arg1{{.*}} vector<1x3xi8>
// CHECK: %[[OUT:.*]] = vector.transfer_read %arg2{{.*}} vector<1x8x3xi8>
// CHECK: %[[TAP:.*]] = vector.extract %[[FILTER]][0] : vector<3xi8> from vector<1x3xi8>
// CHECK: %[[FLAT_IN:.*]] = vector.shape_cast %[[IN]] : vector<1x8x3xi8> to vector<1x24xi8>
// CHECK: %[[FLAT_OUT:.*]] = vector.shape_cast %[[OUT]] : vector<1x8x3xi8> to vector<1x24xi8>
// CHECK: %[[REPEATED:.*]] = vector.shuffle %[[TAP]], %[[TAP]] [0, 1, 2, 0, 1, 2,
// CHECK: %[[WEIGHTS:.*]] = vector.broadcast %[[REPEATED]] : vector<24xi8> to vector<1x24xi8>
// CHECK: %[[PRODUCT:.*]] = arith.muli %[[FLAT_IN]], %[[WEIGHTS]] : vector<1x24xi8>
// CHECK: %[[SUM:.*]] = arith.addi %[[PRODUCT]], %[[FLAT_OUT]] : vector<1x24xi8>
// CHECK: %[[SHAPED:.*]] = vector.shape_cast %[[SUM]] : vector<1x24xi8> to vector<1x8x3xi8>
// CHECK: vector.transfer_write %[[SHAPED]], %arg2
func.func @width_and_channels(%in: memref<1x8x3xi8>, %filter: memref<1x3xi8>, %out: memref<1x8x3xi8>) {
  linalg.depthwise_conv_1d_nwc_wc {dilations = dense<1> : vector<1xi64>, strides = dense<1> : vector<1xi64>}
      ins(%in, %filter : memref<1x8x3xi8>, memref<1x3xi8>) outs(%out : memref<1x8x3xi8>)
  return
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %op = transform.structured.match interface{LinalgOp} in %root : (!transform.any_op) -> !transform.any_op
    %f = transform.get_parent_op %op {isolated_from_above} : (!transform.any_op) -> !transform.any_op
    %g = transform.structured.vectorize_children_and_apply_patterns %f {flatten_1d_depthwise_conv} : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}

// -----

// CHECK-LABEL: func.func @all_the_way_flat
// CHECK: %[[IN:.*]] = vector.transfer_read {{.*}} : memref<24xi8>, vector<24xi8>
// CHECK: %[[TAP:.*]] = vector.transfer_read {{.*}} : memref<3xi8>, vector<3xi8>
// CHECK: %[[OUT:.*]] = vector.transfer_read {{.*}} : memref<24xi8>, vector<24xi8>
// CHECK-NEXT: %[[WEIGHTS:.*]] = vector.shuffle %[[TAP]], %[[TAP]]
// CHECK-NEXT: %[[PRODUCT:.*]] = arith.muli %[[IN]], %[[WEIGHTS]] : vector<24xi8>
// CHECK-NEXT: %[[SUM:.*]] = arith.addi %[[PRODUCT]], %[[OUT]] : vector<24xi8>
// CHECK-NOT: vector.shape_cast
// CHECK: vector.transfer_write %[[SUM]], {{.*}} : vector<24xi8>, memref<24xi8>
func.func @all_the_way_flat(%in: memref<1x8x3xi8>, %filter: memref<1x3xi8>, %out: memref<1x8x3xi8>) {
  linalg.depthwise_conv_1d_nwc_wc {dilations = dense<1> : vector<1xi64>, strides = dense<1> : vector<1xi64>}
      ins(%in, %filter : memref<1x8x3xi8>, memref<1x3xi8>) outs(%out : memref<1x8x3xi8>)
  return
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %op = transform.structured.match interface{LinalgOp} in %root : (!transform.any_op) -> !transform.any_op
    %f = transform.get_parent_op %op {isolated_from_above} : (!transform.any_op) -> !transform.any_op
    %g = transform.structured.vectorize_children_and_apply_patterns %f <flatten_1d_depthwise_conv> : (!transform.any_op) -> !transform.any_op
    %h = transform.apply_registered_pass "vector-flatten-transfers" to %g : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}

// -----

// What cannot be vectorised stays.
// CHECK-LABEL: func.func @declined
// CHECK-NOT: vector.
// CHECK: linalg.conv_2d
// CHECK-NOT: vector.
// CHECK: arith.subf
// CHECK-NOT: vector.
// CHECK: return
func.func @declined(%a: tensor<4x4xf32>, %b: tensor<2x2xf32>, %c: tensor<3x3xf32>, %d: tensor<3xf32>) -> tensor<3xf32> {
  %0 = linalg.conv_2d ins(%a, %b : tensor<4x4xf32>, tensor<2x2xf32>) outs(%c : tensor<3x3xf32>) -> tensor<3x3xf32>
  %1 = linalg.reduce ins(%0 : tensor<3x3xf32>) outs(%d : tensor<3xf32>) dimensions = [1] (%x: f32, %acc: f32) {
    %2 = arith.subf %x, %acc : f32
    linalg.yield %2 : f32
  }
  return %1 : tensor<3xf32>
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %f = transform.structured.match ops{["func.func"]} in %root : (!transform.any_op) -> !transform.any_op
    %g = transform.structured.vectorize_children_and_apply_patterns %f : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}
