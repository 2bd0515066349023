// RUN: stepwell opt %s --passes=tensor-decompose,linalg-generalize,linalg-fuse,form-kernels,bufferize,outline-kernels,vectorize-kernels --target=x86_64-linux-gnu --cpu=avx2 | filecheck %s
// VALUES: tolerance=1e-5

// The last vector has just the lanes that are left.
// CHECK-LABEL: func.func private @elementwise_
// CHECK: scf.for
// CHECK: vector.load {{.*}}vector<8xf32>
// CHECK: }
// CHECK: vector.load {{.*}}vector<3xf32>
// CHECK: vector.store {{.*}}vector<3xf32>
// CHECK-LABEL: func.func @tail
func.func @tail(%x: tensor<99xf32>) -> tensor<99xf32> {
  %r = arith.mulf %x, %x : tensor<99xf32>
  return %r : tensor<99xf32>
}

// The accumulators start in registers, and nothing is stored before the epilogue.
// CHECK-LABEL: func.func private @contraction_
// CHECK-NOT: {{linalg\.|store|alloc}}
// CHECK: scf.for {{.*}} iter_args
// CHECK: vector.fma
// CHECK-NOT: store
// CHECK: math.tanh
// CHECK: vector.store
// CHECK-LABEL: func.func @product
func.func @product(%x: tensor<4x50xf32>, %w: tensor<50x16xf32>) -> tensor<4x16xf32> {
  %zero = arith.constant dense<0.0> : tensor<4x16xf32>
  %p = linalg.matmul ins(%x, %w : tensor<4x50xf32>, tensor<50x16xf32>) outs(%zero : tensor<4x16xf32>) -> tensor<4x16xf32>
  %r = math.tanh %p : tensor<4x16xf32>
  return %r : tensor<4x16xf32>
}

// CHECK-LABEL: func.func private @rows_
// CHECK: memref.alloca
// CHECK: vector.reduction <max
// CHECK: vector.reduction <add>
// CHECK-LABEL: func.func @softmax
func.func @softmax(%x: tensor<3x40xf32>) -> tensor<3x40xf32> {
  %e = tensor.empty() : tensor<3x40xf32>
  %r = linalg.softmax dimension(1) ins(%x : tensor<3x40xf32>) outs(%e : tensor<3x40xf32>) -> tensor<3x40xf32>
  return %r : tensor<3x40xf32>
}

// CHECK-LABEL: func.func private @elementwise_
// CHECK: scf.forall
// CHECK-LABEL: func.func @shared_among_threads
func.func @shared_among_threads(%x: tensor<13000xf64>) -> tensor<13000xf64> {
  %r = math.exp %x : tensor<13000xf64>
  return %r : tensor<13000xf64>
}

// A difference cannot be reordered, so it stays scalar.
// CHECK-LABEL: func.func private @reduction_
// CHECK-NOT: lanes
// CHECK-NOT: vector
// CHECK-LABEL: func.func @in_order
func.func @in_order(%x: tensor<40xf32>, %y: tensor<f32>) -> tensor<f32> {
  %r = linalg.reduce { arith.subf } ins(%x : tensor<40xf32>) outs(%y : tensor<f32>) dimensions = [0]
  return %r : tensor<f32>
}
