// RUN: stepwell opt %s --passes=guard-indices | filecheck %s
// VALUES: integers=0:1

// CHECK-LABEL: @unknown
// CHECK: %[[BELOW:.*]] = arith.minsi %arg1, %c5
// CHECK: %[[INSIDE:.*]] = arith.maxsi %[[BELOW]], %c0
// CHECK: tensor.extract_slice %arg0[%[[INSIDE]]] [3] [1]
func.func @unknown(%x: tensor<8xf32>, %i: index) -> tensor<3xf32> {
  %0 = tensor.extract_slice %x[%i] [3] [1] : tensor<8xf32> to tensor<3xf32>
  return %0 : tensor<3xf32>
}

// CHECK-LABEL: @provable
// CHECK-NOT: arith.{{min|max}}si
// CHECK: return
func.func @provable(%m: memref<12xf32>) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %c12 = arith.constant 12 : index
  scf.for %i = %c0 to %c12 step %c4 {
    %j = affine.apply affine_map<(i) -> (8 - i)>(%i)
    %v = vector.load %m[%j] : memref<12xf32>, vector<4xf32>
    vector.store %v, %m[%i] : memref<12xf32>, vector<4xf32>
  }
  return
}

// The sum can wrap, so its sign is not known.
// CHECK-LABEL: @wraps
// CHECK: arith.maxsi
func.func @wraps(%x: tensor<300xf32>, %n: i8) -> f32 {
  %c15 = arith.constant 15 : i8
  %c127 = arith.constant 127 : i8
  %0 = arith.andi %n, %c15 : i8
  %1 = arith.addi %0, %c127 : i8
  %2 = arith.index_cast %1 : i8 to index
  %3 = tensor.extract %x[%2] : tensor<300xf32>
  return %3 : f32
}

// CHECK-LABEL: @dynamic_sizes
// CHECK: cf.assert %{{.*}}, "'linalg.copy' has operands whose sizes do not agree"
func.func @dynamic_sizes(%x: memref<?xf32>, %y: memref<?xf32>) {
  linalg.copy ins(%x : memref<?xf32>) outs(%y : memref<?xf32>)
  return
}
