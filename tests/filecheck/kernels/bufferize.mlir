// RUN: stepwell opt %s --passes=tensor-decompose,bufferize | filecheck %s

// CHECK: memref.global "private" constant @[[SPLAT:.*]] : memref<f32>

// CHECK-LABEL: @straight_into_the_result
// CHECK-SAME: %arg1: memref<8xf32> {stepwell.abi.result = 0
// CHECK-NOT: memref.alloc
// CHECK: ins(%arg0 : memref<8xf32>) outs(%arg1 : memref<8xf32>)
// CHECK-NOT: memref.copy
func.func @straight_into_the_result(%x: tensor<8xf32>) -> tensor<8xf32> {
  %r = math.exp %x : tensor<8xf32>
  return %r : tensor<8xf32>
}

// CHECK-LABEL: @an_argument_is_never_written
// CHECK-NEXT: memref.copy %arg0, %arg3
// CHECK-NEXT: memref.store %arg1, %arg3[%arg2]
// CHECK-NEXT: return
func.func @an_argument_is_never_written(%t: tensor<8xf32>, %x: f32, %i: index) -> tensor<8xf32> {
  %r = tensor.insert %x into %t[%i] : tensor<8xf32>
  return %r : tensor<8xf32>
}

// CHECK-LABEL: @pieces_are_made_where_they_go
// CHECK-NOT: memref.{{alloc|copy}}
// CHECK: memref.reinterpret_cast %arg1 to offset: [8]
// CHECK-NOT: memref.{{alloc|copy}}
func.func @pieces_are_made_where_they_go(%x: tensor<8xf32>) -> tensor<16xf32> {
  %a = math.exp %x : tensor<8xf32>
  %b = math.sin %x : tensor<8xf32>
  %r = tensor.concat dim(0) %a, %b : (tensor<8xf32>, tensor<8xf32>) -> tensor<16xf32>
  return %r : tensor<16xf32>
}

// CHECK-LABEL: @a_carried_tensor_keeps_its_buffer
// CHECK: memref.copy %arg0, %arg2
// CHECK-NEXT: scf.for %[[I:.*]] = %c0 to %c3 step %c1 {
// CHECK-NEXT: memref.store %arg1, %arg2[%[[I]]]
// CHECK-NEXT: }
// CHECK-NEXT: return
func.func @a_carried_tensor_keeps_its_buffer(%x: tensor<8xf32>, %v: f32) -> tensor<8xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %x) -> tensor<8xf32> {
    %u = tensor.insert %v into %t[%i] : tensor<8xf32>
    scf.yield %u : tensor<8xf32>
  }
  return %r : tensor<8xf32>
}

// CHECK-LABEL: @a_swap_goes_through_copies
// CHECK: scf.for
// CHECK: memref.alloc
// CHECK: }
func.func @a_swap_goes_through_copies(%x: tensor<8xf32>, %y: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %r:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %x, %b = %y) -> (tensor<8xf32>, tensor<8xf32>) {
    scf.yield %b, %a : tensor<8xf32>, tensor<8xf32>
  }
  return %r#0, %r#1 : tensor<8xf32>, tensor<8xf32>
}

// CHECK-LABEL: @the_old_contents_are_needed_later
// CHECK: math.exp
// CHECK: memref.copy
// CHECK-NEXT: memref.store
func.func @the_old_contents_are_needed_later(%x: tensor<8xf32>, %v: f32, %i: index) -> tensor<8xf32> {
  %old = math.exp %x : tensor<8xf32>
  %new = tensor.insert %v into %old[%i] : tensor<8xf32>
  %r = arith.subf %new, %old : tensor<8xf32>
  return %r : tensor<8xf32>
}

// CHECK-LABEL: @a_splat_is_one_element
// CHECK: memref.get_global @[[SPLAT]]
// CHECK: strides: [0, 0]
func.func @a_splat_is_one_element(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %splat = arith.constant dense<2.0> : tensor<4x8xf32>
  %e = tensor.empty() : tensor<4x8xf32>
  %r = linalg.add ins(%x, %splat : tensor<4x8xf32>, tensor<4x8xf32>) outs(%e : tensor<4x8xf32>) -> tensor<4x8xf32>
  return %r : tensor<4x8xf32>
}
