// RUN: stepwell opt %s --passes=cse | filecheck %s

// CHECK-LABEL: @scopes
// CHECK: %[[SUM:.*]] = arith.addi
// CHECK: scf.if
// CHECK-NEXT: arith.muli %[[SUM]], %[[SUM]]
// CHECK: else
// CHECK-NEXT: arith.muli %[[SUM]], %[[SUM]]
func.func @scopes(%x: i32, %y: i32, %c: i1) -> i32 {
  %0 = arith.addi %x, %y : i32
  %1 = scf.if %c -> (i32) {
    %2 = arith.addi %y, %x : i32
    %3 = arith.muli %2, %0 : i32
    scf.yield %3 : i32
  } else {
    %2 = arith.muli %0, %0 : i32
    scf.yield %2 : i32
  }
  return %1 : i32
}

// CHECK-LABEL: @different
// CHECK-NEXT: arith.constant 0.000000e+00
// CHECK-NEXT: arith.constant -0.000000e+00
// CHECK-NEXT: memref.load
// CHECK-NEXT: memref.store
// CHECK-NEXT: memref.load
func.func @different(%m: memref<f32>) -> (f32, f32, f32) {
  %0 = arith.constant 0.0 : f32
  %1 = arith.constant -0.0 : f32
  %2 = memref.load %m[] : memref<f32>
  memref.store %1, %m[] : memref<f32>
  %3 = memref.load %m[] : memref<f32>
  return %0, %2, %3 : f32, f32, f32
}

// CHECK-LABEL: @regions
// CHECK-NEXT: %mapped = linalg.map { arith.subi }
// CHECK-NEXT: %mapped_0 = linalg.map ins
// CHECK: return %mapped, %mapped, %mapped_0
func.func @regions(%x: tensor<4xi8>, %y: tensor<4xi8>) -> (tensor<4xi8>, tensor<4xi8>, tensor<4xi8>) {
  %0 = linalg.map { arith.subi } ins(%x, %y : tensor<4xi8>, tensor<4xi8>) outs(%x : tensor<4xi8>)
  %1 = linalg.map { arith.subi } ins(%x, %y : tensor<4xi8>, tensor<4xi8>) outs(%x : tensor<4xi8>)
  %2 = linalg.map ins(%x, %y : tensor<4xi8>, tensor<4xi8>) outs(%x : tensor<4xi8>) (%a: i8, %b: i8) {
    %3 = arith.subi %b, %a : i8
    linalg.yield %3 : i8
  }
  return %0, %1, %2 : tensor<4xi8>, tensor<4xi8>, tensor<4xi8>
}
